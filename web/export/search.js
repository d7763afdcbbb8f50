// Greedy search, and Viterbi search through a grammar, as in kasr/decoding/ctc. Frames may arrive in chunks.

import { rounded, transcriptOf, withoutOptionalSpaces } from "./words.js";

/** @import { Transcript } from "./kasr.js" */
/** @import { Step } from "./words.js" */
/** A linked list of steps, the last one first. @typedef {(Step & {before: Trace, startsWord?: boolean, tags?: number}) | null} Trace */
/** @typedef {{node: number, last: number, cost: number, trace: Trace}} Path */

const MIN_CONFIDENCE = 0.3;
/** Paths that cost this much more than the best are dropped, and so are all but the best N. */
const [THRESHOLD, WIDTH] = [30, 300];
/** No class costs more than this in a frame, so that a word which the model missed does not end a path. */
const MAX_COST = 12;
const WORD_BONUS = 2;

/** The index of the highest value. @param {ArrayLike<number>} values */
export function bestOf(values) {
  let best = 0;
  for (let index = 1; index < values.length; index++) if (values[index] > values[best]) best = index;
  return best;
}

/** @param {Trace} trace */
function stepsOf(trace) {
  const steps = [];
  for (; trace; trace = trace.before) steps.push(trace);
  return steps.reverse();
}

class Search {
  /** @param {string[]} tokens @param {number} frameSeconds */
  constructor(tokens, frameSeconds) {
    this.tokens = tokens;
    this.frameSeconds = frameSeconds;
    this.frames = 0;
  }

  /** One that goes on from here. No search changes an object that it has made, so they may share those. @returns {this} */
  copy() {
    return Object.assign(Object.create(Object.getPrototypeOf(this)), this);
  }
}

export class GreedySearch extends Search {
  /** @type {Trace} */
  trace = null;

  /** @param {Float32Array[]} frames */
  feed(frames) {
    for (const frame of frames) {
      const [token, at, last] = [bestOf(frame), this.frames++, this.trace];
      if (token === this.tokens.length) continue;
      this.trace =
        last?.token === token && last.after === at
          ? { ...last, after: at + 1, peak: Math.max(last.peak, frame[token]) }
          : { before: last, token, first: at, after: at + 1, peak: frame[token] };
    }
  }

  /** @param {number} seconds @param {boolean} final @returns {Transcript} */
  result(seconds, final) {
    return transcriptOf(stepsOf(this.trace), this.tokens, this.frameSeconds, seconds, final);
  }
}

/** Indexes the content of grammar.json, which docs/formats.md describes. @param {any} json */
export function readAutomaton(json) {
  return {
    space: /** @type {number | null} */ (json.space),
    boundaries: new Set(json.boundaries),
    leaving: Map.groupBy(/** @type {number[][]} */ (json.arcs), (arc) => arc[0]),
    finals: /** @type {Map<number, number>} */ (new Map(json.finals)),
    tags: /** @type {[string | null, unknown][][]} */ (json.tags),
  };
}

/** A path's cost is how far its log-probability is below that of the best free path. */
export class GrammarSearch extends Search {
  /** @param {string[]} tokens @param {number} frameSeconds @param {ReturnType<typeof readAutomaton>} automaton */
  constructor(tokens, frameSeconds, automaton, minConfidence = MIN_CONFIDENCE) {
    super(tokens, frameSeconds);
    this.automaton = automaton;
    this.minConfidence = minConfidence;
    this.freeCost = 0;
    /** The best path to each node, by the class of its last frame. The cheapest is first. @type {Path[]} */
    this.paths = [{ node: 0, last: tokens.length, cost: 0, trace: null }];
  }

  /** @param {Float32Array[]} frames */
  feed(frames) {
    const { space, boundaries, leaving } = this.automaton;
    const blank = this.tokens.length;
    for (const frame of frames) {
      const [at, highest, found] = [this.frames++, frame[bestOf(frame)], /** @type {Map<number, Path>} */ (new Map())];
      this.freeCost -= Math.min(highest, 0);
      /** @param {number} token */
      const costOf = (token) => Math.min(highest - frame[token], MAX_COST);
      /** @param {Path} path */
      const offer = (path) => {
        const key = path.node * (blank + 1) + path.last;
        if (path.cost < (found.get(key)?.cost ?? Infinity)) found.set(key, path);
      };
      const gap = Math.min(costOf(blank), costOf(space ?? blank));
      const limit = this.paths[0].cost + costOf(blank) + THRESHOLD;
      for (const { node, last, cost, trace } of this.paths) {
        const betweenWords = boundaries.has(node);
        offer({ node, last: blank, cost: cost + (betweenWords ? gap : costOf(blank)), trace });
        if (trace && last !== blank) {
          const longer = { ...trace, after: at + 1, peak: Math.max(trace.peak, frame[last]) };
          offer({ node, last, cost: cost + costOf(last), trace: longer });
        }
        for (const [, target, token, tags] of leaving.get(node) ?? []) {
          const startsWord = betweenWords || this.tokens[token].startsWith("\u2581");
          const total = cost + costOf(token) - (startsWord ? WORD_BONUS : 0);
          if (token === last || total > limit) continue;
          const step = { before: trace, startsWord, token, tags, first: at, after: at + 1, peak: frame[token] };
          offer({ node: target, last: token, cost: total, trace: step });
        }
      }
      const ranked = [...found.values()].sort((one, other) => one.cost - other.cost).slice(0, WIDTH);
      this.paths = ranked.filter((path) => path.cost <= ranked[0].cost + THRESHOLD);
    }
  }

  /** The command, or no text. Unless `final`, it is the start of one. @param {number} seconds @param {boolean} final @returns {Transcript} */
  result(seconds, final) {
    const { finals, space, tags } = this.automaton;
    const path = final ? this.paths.find((each) => finals.has(each.node)) : this.paths[0];
    const steps = stepsOf(path?.trace ?? null);
    const bonus = WORD_BONUS * steps.filter((step) => step.startsWord).length;
    const cost = (path?.cost ?? 0) + bonus + this.freeCost;
    const confidence = steps.length ? rounded(Math.exp(-cost / steps.length), 4) : 0;
    if (!path || !steps.length || confidence < this.minConfidence) {
      return { text: "", words: [], intent: null, slots: {}, confidence: final ? confidence : 0 };
    }
    const spaced = steps.flatMap((step) =>
      step.startsWord && space !== null ? [{ ...step, token: space }, step] : [step],
    );
    const { text, words } = transcriptOf(spaced, this.tokens, this.frameSeconds, seconds, true);
    const slots = new Map(
      final ? [...steps.map((step) => step.tags), finals.get(path.node)].flatMap((at) => tags[at ?? 0]) : [],
    );
    const intent = /** @type {string | null} */ (slots.get(null) ?? null);
    slots.delete(null);
    return { text: withoutOptionalSpaces(text), words, intent, slots: Object.fromEntries(slots), confidence };
  }
}
