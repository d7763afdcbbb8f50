import type { Transcript } from "../export/kasr.js";

/** What the page needs of an exported model or of `kasr serve`. Each has a recognizer.js with a `connect`. */
export interface Recognizer {
  name: string;
  /** Where the audio goes, as a sentence. */
  privacy: string;
  transcribe(file: File, progress: (fraction: number) => void): Promise<Transcript>;
  listen(sampleRate: number, events: LiveEvents): Promise<LiveSession>;
}

export interface LiveEvents {
  partial(text: string): void;
  /** Its times count from the start of the session. */
  utterance(transcript: Transcript): void;
  error(error: Error): void;
}

export interface LiveSession {
  feed(samples: Float32Array): void;
  finish(): Promise<void>;
}

export type Connect = (options: { key: string; progress(fraction: number): void }) => Promise<Recognizer>;

declare global {
  class AudioWorkletProcessor {
    port: MessagePort;
  }
  function registerProcessor(name: string, processor: typeof AudioWorkletProcessor): void;
}
