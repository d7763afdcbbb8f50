// Joins tokens into timed words, as kasr/decoding/words.py does. In a script without spaces, each character is a word.

/** @import { Transcript, Word } from "./kasr.js" */
/** A token, its first frame, the frame after its last, and its peak log-probability. @typedef {{token: number, first: number, after: number, peak: number}} Step */
/** @typedef {Step & {bytes: string}} Part */

const SCRIPTS =
  "Han Hiragana Katakana Bopomofo Yi Javanese Balinese Thai Lao Khmer Myanmar Tai_Le New_Tai_Lue Tai_Tham Tai_Viet Ahom";
const UNSPACED = `[${SCRIPTS.replace(/(\S+) ?/g, "\\p{Script=$1}")}\\u30fc\\uff70\\u3006]`;
// Two vowels of Thai and Lao belong to the letter before them, though they are no marks.
const WORD = new RegExp(`${UNSPACED}[\\p{M}\\u0e33\\u0eb3]*|(?:(?!${UNSPACED})\\S)+`, "gu");
const SPACE_BESIDE = new RegExp(`(?<=${UNSPACED}\\p{M}*) | (?=${UNSPACED})`, "gu");
const UNSPOKEN = new Set([...".,;:!?¡¿…", "..."].map(tokenBytes));

/** What a line of tokens.txt adds to the text, as a string with a character for each byte of UTF-8. @param {string} token */
export function tokenBytes(token) {
  if (/^<0x[0-9A-F]{2}>$/.test(token)) return String.fromCharCode(parseInt(token.slice(3, 5), 16));
  return String.fromCharCode(...new TextEncoder().encode(token.replaceAll("\u2581", " ")));
}

/** @param {string} text */
export function withoutOptionalSpaces(text) {
  return text.replace(SPACE_BESIDE, "");
}

/** @param {number} x @param {number} digits */
export function rounded(x, digits) {
  return Number(x.toFixed(digits));
}

/** Unless `final`, a character whose bytes are not all there is left out. @param {Part[]} parts @param {boolean} final */
function textOf(parts, final) {
  const bytes = Uint8Array.from(parts.map((part) => part.bytes).join(""), (byte) => byte.charCodeAt(0));
  const text = new TextDecoder().decode(bytes);
  return final ? text : text.replaceAll("\ufffd", "");
}

/** @param {string} text @returns {string[]} */
function wordsOf(text) {
  return text.match(WORD) ?? [];
}

/**
 * @param {Step[]} steps @param {string[]} tokens @param {number} frameSeconds
 * @param {number} seconds The duration of the audio, which no time exceeds. @param {boolean} final
 * @returns {Transcript}
 */
export function transcriptOf(steps, tokens, frameSeconds, seconds, final) {
  let [text, space, open] = ["", "", /** @type {Part[]} */ ([])];
  /** @type {Word[]} */
  const words = [];

  /** @param {Part[]} parts @param {boolean} isWhole */
  function close(parts, isWhole) {
    const found = wordsOf(textOf(parts, isWhole).replace(/\s/g, ""));
    if (!found.length) return;
    // Punctuation is not spoken, and a model may write it long after the word.
    const spoken = parts.some((part) => !UNSPOKEN.has(part.bytes))
      ? parts.filter((part) => !UNSPOKEN.has(part.bytes))
      : parts;
    const [start, end] = [spoken[0].first, spoken[spoken.length - 1].after].map((at) =>
      Math.min(at * frameSeconds, seconds),
    );
    const confidence = rounded(Math.exp(Math.min(...spoken.map((part) => part.peak))), 4);
    /** @param {number} index */
    const edge = (index) => rounded(start + ((end - start) * index) / found.length, 3);
    words.push(...found.map((word, index) => ({ word, start: edge(index), end: edge(index + 1), confidence })));
    text += space + found.join("");
  }

  for (const step of steps) {
    for (const [index, bytes] of tokens[step.token].split(" ").entries()) {
      if (index) {
        close(open, true);
        [open, space] = [[], " "];
      }
      if (!bytes) continue;
      open.push({ ...step, bytes });
      if (!/[\x80-\xff]/.test(bytes + open.at(-2)?.bytes)) continue;
      // The word is closed if its last character, which may take several tokens, starts a new one.
      const start = Math.max(
        0,
        open.findLastIndex((part) => (part.bytes.charCodeAt(0) & 0xc0) !== 0x80),
      );
      const [before, last] = [textOf(open.slice(0, start), false), textOf(open.slice(start), false)];
      if (before && last && wordsOf(before + last).length === wordsOf(`${before} ${last}`).length) {
        close(open.splice(0, start), true);
        space = "";
      }
    }
  }
  close(open, final);
  return { text: text.trimStart(), words };
}
