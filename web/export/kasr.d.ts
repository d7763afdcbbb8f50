/** A timed word. Times are in seconds, and `confidence` is the lowest peak probability among its tokens. */
export interface Word {
  word: string;
  start: number;
  end: number;
  confidence: number;
}

export interface Transcript {
  text: string;
  words: Word[];
  /** Under a grammar, speech that is no command has no text and a null intent. */
  intent?: string | null;
  slots?: Record<string, unknown>;
  /** Only under a grammar. */
  confidence?: number;
}

export interface Partial extends Transcript {
  /** The seconds since the model last heard speech, or null if it has heard none. */
  silence: number | null;
}

/** Mono samples: floats between -1 and 1, or 16-bit PCM. */
export type Samples = Float32Array | Int16Array;

/** One utterance of any length. Calls are answered in order, so `feed` need not be awaited. */
export interface Stream {
  feed(samples: Samples): Promise<Partial>;
  finish(): Promise<Transcript>;
}

export interface Model {
  readonly name: string;
  readonly sampleRate: number;
  transcribe(samples: Samples, sampleRate: number, progress?: (fraction: number) => void): Promise<Transcript>;
  /** A model that cannot stream hears the audio so far again for its partial results, as often as it has time to. */
  stream(sampleRate?: number): Stream;
  /** Frees the model's thread and memory. */
  close(): void;
}

/** `folder` is the address of the folder with `kasr.json`, relative to the page. */
export function load(folder?: string | URL, options?: { progress?(fraction: number): void }): Promise<Model>;
