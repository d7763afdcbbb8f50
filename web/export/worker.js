// Opens an export and decodes with it. It answers kasr.js's calls one at a time, in order.

import { RecordingFrames, StreamedFrames } from "./frames.js";
import * as ort from "./ort.js";
import { Resampler } from "./resampler.js";
import { GrammarSearch, GreedySearch, bestOf, readAutomaton } from "./search.js";
import { tokenBytes } from "./words.js";

/** @import { Network } from "./frames.js" */

const FORMAT_VERSION = 2;
/** A model that cannot stream gives a new partial result after at least this much audio. */
const PARTIAL_SECONDS = 0.4;

/** @type {Network} */
let network;
/** @type {() => GreedySearch | GrammarSearch} */
let newSearch;
/** @type {Map<number, Session>} */
const sessions = new Map();

/** @param {URL} url @param {RequestInit} [options] */
async function fetched(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(`${url.pathname} is missing (${response.status}). Copy the whole folder.`);
  return response;
}

/** @param {string} folder */
async function load(folder) {
  const settings = await (await fetched(new URL("kasr.json", folder), { cache: "no-cache" })).json();
  if (settings.export?.format !== "web" || settings.format_version > FORMAT_VERSION) {
    throw new Error(`${folder} is no web export that this kasr.js reads. Write it with kasr export --web.`);
  }
  let loaded = 0;

  /** The checksum in the address keeps a browser from mixing the files of two exports. @param {string} name */
  async function read(name) {
    const response = await fetched(new URL(`${name}?${settings.checksums?.[name] ?? ""}`, folder));
    const counter = new TransformStream({
      transform(chunk, output) {
        postMessage({ progress: Math.min(1, (loaded += chunk.length) / settings.export.bytes) });
        output.enqueue(chunk);
      },
    });
    return new Response(response.body?.pipeThrough(counter));
  }

  const { grammar, min_confidence: minConfidence } = settings.decode;
  const [wasm, model, lines, automaton] = await Promise.all([
    read("ort.wasm").then((each) => each.arrayBuffer()),
    read(settings.export.file).then((each) => each.arrayBuffer()),
    read("tokens.txt").then((each) => each.text()),
    grammar && read(grammar).then(async (each) => readAutomaton(await each.json())),
  ]);
  Object.assign(ort.env.wasm, { wasmBinary: wasm, numThreads: 1 });
  const tokens = lines.split(/\r?\n/, settings.blank_id).map(tokenBytes);
  const session = await ort.InferenceSession.create(model, { logSeverityLevel: 3 });
  network = { session, settings, tokens };
  newSearch = () =>
    automaton
      ? new GrammarSearch(tokens, settings.frame_seconds, automaton, minConfidence ?? undefined)
      : new GreedySearch(tokens, settings.frame_seconds);
  return { name: settings.export.card.name ?? settings.plugin.name, sampleRate: settings.sample_rate };
}

class Session {
  /** @param {number} rate @param {boolean} live */
  constructor(rate, live) {
    this.live = live;
    this.resampler = new Resampler(rate, network.settings.sample_rate);
    this.source = network.settings.signatures.stream ? new StreamedFrames(network) : new RecordingFrames(network);
    this.search = newSearch();
    this.seconds = this.frames = this.heardSeconds = this.restsUntil = 0;
    /** The frame after the last that was speech. */
    this.speechEnd = 0;
    this.partial = { ...this.search.result(0, false), silence: /** @type {number | null} */ (null) };
  }

  /** @param {Float32Array} samples */
  async feed(samples) {
    const settled = await this.#push(this.resampler.push(samples));
    const isDue = this.seconds >= this.heardSeconds + PARTIAL_SECONDS && performance.now() >= this.restsUntil;
    if (!this.live || !(this.source instanceof StreamedFrames ? settled.length : isDue)) return this.partial;
    const began = performance.now();
    const [search, frames] = [this.search.copy(), await this.source.preview()];
    search.feed(frames);
    this.heardSeconds = this.seconds;
    this.restsUntil = 2 * performance.now() - began;
    const end = this.#speechEndWith(frames);
    const silence = end ? (this.frames + frames.length - end) * network.settings.frame_seconds : null;
    return (this.partial = { ...search.result(this.seconds, false), silence });
  }

  async finish() {
    await this.#push(this.resampler.flush());
    this.search.feed(await this.source.flush());
    return this.search.result(this.seconds, true);
  }

  /** @param {Float32Array} samples */
  async #push(samples) {
    const frames = await this.source.push(samples);
    this.search.feed(frames);
    this.speechEnd = this.#speechEndWith(frames);
    this.frames += frames.length;
    this.seconds += samples.length / network.settings.sample_rate;
    return frames;
  }

  /** @param {Float32Array[]} frames */
  #speechEndWith(frames) {
    const last = frames.findLastIndex((frame) => network.tokens[bestOf(frame)]?.trim());
    return last < 0 ? this.speechEnd : this.frames + last + 1;
  }
}

/** @type {Record<string, (...values: any[]) => unknown>} */
const calls = {
  load,
  open: (id, rate, live) => void sessions.set(id, new Session(rate, live)),
  feed: (id, samples) => sessions.get(id)?.feed(samples),
  finish: (id) =>
    sessions
      .get(id)
      ?.finish()
      .finally(() => sessions.delete(id)),
};

let queue = Promise.resolve();
onmessage = ({ data: [name, ...values] }) => {
  queue = queue
    .then(() => calls[name](...values))
    .then(
      (result) => postMessage({ result }),
      (error) => postMessage({ error: String(error?.message ?? error) }),
    );
};
