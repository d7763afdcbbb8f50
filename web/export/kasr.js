// kasr's speech recogniser for browsers. kasr.d.ts describes it. The model runs in worker.js, off the main thread.

/** @import { Model, Samples } from "./kasr.js" */

const [MIN_RATE, MAX_RATE] = [1000, 768000];
/** Float recordings may exceed full scale a little. This is 24 dB over it. */
const MAX_PEAK = 16;
const BLOCK_SECONDS = 10;

/** @type {typeof import("./kasr.js").load} */
export async function load(folder = "./", { progress } = {}) {
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  const { call, close } = connect(worker, progress);
  const url = new URL(folder, location.href);
  url.pathname = url.pathname.replace(/\/?$/, "/");
  const { name, sampleRate } = await call("load", url.href).catch((error) => {
    close(error);
    throw error;
  });
  let streams = 0;

  /** @param {number} rate @param {boolean} live */
  function open(rate, live) {
    if (!(Number.isInteger(rate) && rate >= MIN_RATE && rate <= MAX_RATE)) {
      throw new RangeError(`Expected a sample rate from ${MIN_RATE} to ${MAX_RATE} Hz, found ${rate}.`);
    }
    const id = streams++;
    const opened = call("open", id, rate, live).catch(() => {}); // Every later call fails in the same way.
    /** @type {Promise<any> | undefined} */
    let final;
    return {
      /** @param {Samples} samples */
      async feed(samples) {
        if (final) throw new Error("This stream is finished. Start another with model.stream().");
        return call("feed", id, asFloats(samples));
      },
      finish: () => (final ??= opened.then(() => call("finish", id))),
    };
  }

  return {
    name,
    sampleRate,
    stream: (rate = sampleRate) => open(rate, true),
    async transcribe(samples, rate, progress) {
      const floats = asFloats(samples);
      const stream = open(rate, false);
      for (let start = 0; start < floats.length; start += BLOCK_SECONDS * rate) {
        progress?.(start / floats.length);
        await stream.feed(floats.subarray(start, start + BLOCK_SECONDS * rate));
      }
      return stream.finish();
    },
    close: () => close(new Error("This model is closed.")),
  };
}

/** A copy, since a view would take its whole buffer to the worker. @param {Samples} samples */
function asFloats(samples) {
  if (samples instanceof Int16Array) return Float32Array.from(samples, (x) => x / 32768);
  if (!(samples instanceof Float32Array)) throw new TypeError("Expected samples as a Float32Array or an Int16Array.");
  if (!samples.every((x) => Math.abs(x) <= MAX_PEAK)) {
    throw new RangeError("The samples hold NaN, or lie far outside ±1. If they are 16-bit values, divide by 32768.");
  }
  return samples.slice();
}

/** @param {Worker} worker @param {((fraction: number) => void) | undefined} progress */
function connect(worker, progress) {
  /** @type {{resolve(result: any): void, reject(error: Error): void}[]} */
  const waiting = [];
  /** @type {Error | undefined} */
  let closed;

  /** @param {Error} error */
  function close(error) {
    closed = error;
    worker.terminate();
    for (const each of waiting.splice(0)) each.reject(error);
  }

  worker.onerror = () => close(new Error("kasr's worker.js did not start. Serve the whole folder over HTTP."));
  worker.onmessage = ({ data }) => {
    if ("progress" in data) progress?.(data.progress);
    else if ("error" in data) waiting.shift()?.reject(new Error(data.error));
    else waiting.shift()?.resolve(data.result);
  };
  return {
    close,
    /** @param {...unknown} message @returns {Promise<any>} */
    call: (...message) =>
      new Promise((resolve, reject) => {
        if (closed) return reject(closed);
        waiting.push({ resolve, reject });
        worker.postMessage(message);
      }),
  };
}
