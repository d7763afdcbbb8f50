// From samples to frames of log-probabilities, as kasr/inference/speech/frames.py gets them.

import { Tensor } from "./ort.js";
import { joined } from "./resampler.js";
import { bestOf } from "./search.js";

/** @typedef {{session: import("./ort.js").InferenceSession, settings: any, tokens: string[]}} Network */
/** @typedef {Float32Array[]} Frames */

const [SHORTEST_SECONDS, LONGEST_SECONDS, OVERLAP_SECONDS] = [4, 15, 1.5];
/** A pause lasts this long, and stays this far below the speech around it. */
const [PAUSE_SECONDS, PAUSE_DECIBELS] = [0.3, 25];

/** @param {Tensor} tensor @param {number} count @returns {Frames} */
function rowsOf(tensor, count = tensor.dims[1]) {
  const [data, width] = [/** @type {Float32Array} */ (tensor.data), tensor.dims[2]];
  return Array.from({ length: count }, (_, row) => data.subarray(row * width, (row + 1) * width));
}

/** Gives each chunk's frames as soon as the chunk is complete. */
export class StreamedFrames {
  /** @param {Network} network */
  constructor({ session, settings }) {
    this.session = session;
    this.size = settings.chunk_size;
    /** @type {Float32Array} */
    this.waiting = new Float32Array(0);
    /** @type {Record<string, Tensor>} */
    this.state = {};
    for (const [name, { dtype, shape }] of Object.entries(settings.signatures.stream.inputs)) {
      const zeros = new Array(shape.reduce((/** @type {number} */ a, /** @type {number} */ b) => a * b, 1)).fill(0);
      if (name.startsWith("state_")) this.state[name] = new Tensor(dtype, zeros, shape);
    }
  }

  /** @param {Float32Array} samples */
  async push(samples) {
    const frames = [];
    this.waiting = joined(this.waiting, samples);
    for (; this.waiting.length >= this.size; this.waiting = this.waiting.subarray(this.size)) {
      frames.push(...(await this.#send(this.waiting.subarray(0, this.size), false)));
    }
    return frames;
  }

  /** @returns {Promise<Frames>} */
  async preview() {
    return [];
  }

  flush() {
    return this.#send(this.waiting, true);
  }

  /** @param {Float32Array} chunk @param {boolean} final */
  async #send(chunk, final) {
    const outputs = await this.session.run({
      ...this.state,
      samples: new Tensor(joined(chunk, new Float32Array(this.size - chunk.length)), [1, this.size]),
      length: new Tensor("int32", [chunk.length], [1]),
      final: new Tensor("bool", [final], [1]),
    });
    for (const name in this.state) this.state[name] = outputs[`new_${name}`];
    return rowsOf(outputs.log_probs, Number(outputs.new_length.data[0]));
  }
}

/** Runs a short recording whole, and cuts a long one in its pauses. Lengths and positions are in frames. */
export class RecordingFrames {
  /** @param {Network} network */
  constructor({ session, settings, tokens }) {
    this.session = session;
    this.tokens = tokens;
    this.hop = Math.round(settings.frame_seconds * settings.sample_rate);
    /** @param {number} seconds */
    const count = (seconds) => Math.max(1, roundToEven(seconds / settings.frame_seconds));
    this.shortest = count(SHORTEST_SECONDS);
    this.longest = count(LONGEST_SECONDS);
    this.pause = count(PAUSE_SECONDS);
    this.overlap = count(OVERLAP_SECONDS);
    this.limit = settings.whole_seconds * settings.sample_rate;
    this.isLong = false;
    /** @type {Float32Array} */
    this.samples = new Float32Array(0);
    /** The last segment's frames for the samples that the next one starts with. @type {Frames} */
    this.overlapping = [];
  }

  /** @param {Float32Array} samples */
  async push(samples) {
    const [found, window] = [/** @type {Frames} */ ([]), (this.longest + this.shortest) * this.hop];
    this.samples = joined(this.samples, samples);
    this.isLong ||= this.samples.length > this.limit;
    while (this.isLong && this.samples.length >= window) {
      const [cut, inPause] = this.#findCut();
      const reach = inPause ? 0 : this.overlap;
      const frames = await this.#framesOf(this.samples.subarray(0, (cut + reach) * this.hop));
      found.push(...(inPause ? this.#ended(frames, cut) : frames.slice(0, cut - reach)));
      this.overlapping = inPause ? [] : frames.slice(cut - reach);
      this.samples = this.samples.subarray((cut - reach) * this.hop);
    }
    return found;
  }

  /** The frames of what `push` has held back, if the recording were to end here. */
  async preview() {
    return this.samples.length ? this.#framesOf(this.samples) : [];
  }

  flush() {
    return this.preview();
  }

  /** @param {Float32Array} segment */
  async #framesOf(segment) {
    const frames = rowsOf((await this.session.run({ samples: new Tensor(segment, [1, segment.length]) })).log_probs);
    const before = this.overlapping.slice(0, frames.length);
    if (!before.length) return frames;
    // It switches inside a token that both have, or else where both are blank, as far from any token as can be.
    const [old, blank, size] = [before.map(bestOf), this.tokens.length, before.length];
    const now = frames.slice(0, size).map(bestOf);
    const busy = [-1, size, ...[...old.keys()].filter((at) => old[at] !== blank || now[at] !== blank)];
    const place = bestOf(
      old.map((token, at) => {
        const offCentre = Math.abs(at - size / 2) / size;
        const isAnchor = token === now[at] && token !== blank && offCentre < 1 / 3;
        return (isAnchor ? size : Math.min(...busy.map((each) => Math.abs(each - at)))) - offCentre;
      }),
    );
    return [...before.slice(0, place), ...frames.slice(place)];
  }

  /** Exactly `count` frames, which end in a gap between words. @param {Frames} frames @param {number} count */
  #ended(frames, count) {
    for (let at = frames.length - 1; at > 0 && frames.length >= count; at--) {
      if (bestOf(frames[at]) === bestOf(frames[at - 1])) frames.splice(at, 1);
    }
    const [gap, space] = [new Float32Array(this.tokens.length + 1).fill(-30), this.tokens.indexOf(" ")];
    gap[this.tokens.length] = space < 0 ? 0 : Math.log(0.001);
    if (space >= 0) gap[space] = Math.log(0.999);
    return Array.from({ length: count }, (_, at) => (at < count - 1 && frames[at]) || gap);
  }

  /** The middle of the longest pause, or else the quietest place; and whether it is a pause. @returns {[number, boolean]} */
  #findCut() {
    const { hop, shortest, longest } = this;
    const power = Array.from({ length: longest + shortest }, (_, at) => {
      const frame = this.samples.subarray(at * hop, (at + 1) * hop);
      const mean = frame.reduce((sum, x) => sum + x, 0) / hop;
      return frame.reduce((sum, x) => sum + (x - mean) ** 2, 0) / hop;
    });
    const [sorted, rank, half] = [power.toSorted((a, b) => a - b), 0.95 * (power.length - 1), this.pause >> 1];
    const loud = sorted[Math.floor(rank)] * (1 - (rank % 1)) + sorted[Math.ceil(rank)] * (rank % 1);
    let [quietest, least, pauseStart, longestPause, middle] = [shortest, Infinity, shortest, 0, 0];
    for (let at = shortest; at < longest; at++) {
      const around = Math.max(...power.slice(at - half, at + half + 1));
      if (around <= least) [quietest, least] = [at, around];
      if (around > loud * 10 ** (-PAUSE_DECIBELS / 10)) pauseStart = at + 1;
      else if (at + 1 - pauseStart >= longestPause)
        [longestPause, middle] = [at + 1 - pauseStart, (pauseStart + at + 1) >> 1];
    }
    return longestPause ? [middle, true] : [quietest, false];
  }
}

/** As Python rounds. @param {number} x */
function roundToEven(x) {
  return x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x);
}
