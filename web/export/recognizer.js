// Connects the page to the model in this folder.

import { load } from "./kasr.js";

/** @import { Model } from "./kasr.js" */
/** @import { Connect, LiveEvents } from "../types/page.js" */

/** A browser decodes a file all at once. */
const MAX_FILE_BYTES = 200e6;
/** An utterance ends after this much silence. After this long with no speech, all but the last second is dropped. */
const [PAUSE_SECONDS, IDLE_SECONDS] = [1.2, 4];
/** The microphone's audio waits for at most this long for a model that is too slow. */
const BACKLOG_SECONDS = 60;

/** @type {Connect} */
export async function connect({ progress }) {
  const model = await load(new URL(".", import.meta.url), { progress });
  return {
    name: model.name,
    privacy: "The model runs in this browser. Your audio stays on your device.",
    transcribe: async (file, progress) =>
      model.transcribe(await decoded(file, model.sampleRate), model.sampleRate, progress),
    listen: async (rate, events) => listen(model, rate, events),
  };
}

/** The mean of the file's channels, or the first if they cancel each other. @param {File} file @param {number} rate */
async function decoded(file, rate) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`The file is over this page's limit of ${MAX_FILE_BYTES / 1e6} MB.`);
  const audio = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await file.arrayBuffer()).catch(() => {
    throw new Error("This browser finds no audio in the file. Try WAV, MP3, FLAC, Ogg or M4A.");
  });
  const channels = Array.from({ length: audio.numberOfChannels }, (_, index) => audio.getChannelData(index));
  if (channels.length === 1) return channels[0];
  const mean = channels[0].map((_, at) => channels.reduce((sum, each) => sum + each[at], 0) / channels.length);
  /** @param {Float32Array} samples */
  const energy = (samples) => samples.reduce((sum, x) => sum + x * x, 0);
  return 4 * channels.length * energy(mean) < energy(channels[0]) ? channels[0] : mean;
}

/** Divides live audio into utterances, where the model hears a pause. @param {Model} model @param {number} rate @param {LiveEvents} events */
function listen(model, rate, events) {
  let [stream, queue, blocks] = [model.stream(rate), Promise.resolve(), /** @type {Float32Array[]} */ ([])];
  let [start, heard, given, hasSpeech] = [0, 0, 0, false];

  async function finish() {
    const found = await stream.finish();
    const words = found.words.map((each) => ({
      ...each,
      start: each.start + start / rate,
      end: each.end + start / rate,
    }));
    if (found.text || (hasSpeech && "intent" in found)) events.utterance({ ...found, words });
  }

  /** @param {Float32Array} samples */
  async function hear(samples) {
    const { text, silence } = await stream.feed(samples);
    [heard, hasSpeech] = [heard + samples.length, silence !== null];
    blocks = [...blocks.slice(-Math.ceil(rate / samples.length)), samples];
    events.partial(text);
    if (silence === null ? heard - start < IDLE_SECONDS * rate : silence < PAUSE_SECONDS) return;
    await finish();
    const kept = hasSpeech ? blocks.slice(-1) : blocks;
    [stream, start, hasSpeech] = [model.stream(rate), heard - kept.reduce((sum, each) => sum + each.length, 0), false];
    for (const block of kept) await stream.feed(block);
  }

  return {
    /** @param {Float32Array} samples */
    feed(samples) {
      if ((given += samples.length) - heard > BACKLOG_SECONDS * rate) {
        events.error(new Error("The model is slower than the speech on this device."));
      }
      queue = queue.then(() => hear(samples)).catch(events.error);
    },
    finish: () => queue.then(finish),
  };
}
