// Changes the sample rate of a stream, with a windowed sinc filter.

/** The filter reaches this many zero crossings to each side, and falls to half at this fraction of the lower Nyquist frequency. */
const [CROSSINGS, CUTOFF] = [48, 0.955];

/** @param {Float32Array} first @param {Float32Array} second @returns {Float32Array} */
export function joined(first, second) {
  const both = new Float32Array(first.length + second.length);
  both.set(first);
  both.set(second, first.length);
  return both;
}

export class Resampler {
  /** @param {number} from @param {number} to */
  constructor(from, to) {
    this.from = from;
    this.to = to;
    this.scale = CUTOFF * Math.min(1, to / from);
    this.reach = Math.ceil(CROSSINGS / this.scale);
    /** The input that is still needed, from the sample `this.first`. Silence precedes the sample 0. @type {Float32Array} */
    this.input = new Float32Array(this.reach);
    this.first = -this.reach;
    this.written = 0;
    /** @type {Map<number, Float32Array>} */
    this.filters = new Map();
  }

  /** @param {Float32Array} samples */
  push(samples) {
    if (this.from === this.to) return samples;
    this.input = joined(this.input, samples);
    return this.#upTo(Math.floor(((this.first + this.input.length - this.reach - 1) * this.to) / this.from));
  }

  flush() {
    const count = Math.round(((this.first + this.input.length) * this.to) / this.from);
    this.input = joined(this.input, new Float32Array(this.reach + 1));
    return this.#upTo(count);
  }

  /** @param {number} count */
  #upTo(count) {
    const { input, from, to } = this;
    const output = new Float32Array(Math.max(0, count - this.written));
    for (let index = 0; index < output.length; index++, this.written++) {
      const filter = this.#filter((this.written * from) % to);
      const start = Math.floor((this.written * from) / to) - this.reach - this.first;
      let sum = 0;
      for (let tap = 0; tap < filter.length; tap++) sum += filter[tap] * input[start + tap];
      output[index] = sum;
    }
    const needed = Math.floor((this.written * from) / to) - this.reach;
    [this.input, this.first] = [input.subarray(needed - this.first), needed];
    return output;
  }

  /** The taps for an output that lies `phase / to` of a sample after an input, under a Blackman window. @param {number} phase */
  #filter(phase) {
    let filter = this.filters.get(phase);
    if (!filter) {
      filter = Float32Array.from({ length: 2 * this.reach + 1 }, (_, tap) => {
        const x = Math.PI * this.scale * (tap - this.reach - phase / this.to);
        const angle = Math.min(Math.PI, Math.abs(x) / CROSSINGS);
        return this.scale * (x ? Math.sin(x) / x : 1) * (0.42 + 0.5 * Math.cos(angle) + 0.08 * Math.cos(2 * angle));
      });
      this.filters.set(phase, filter);
    }
    return filter;
  }
}
