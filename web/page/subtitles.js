// Subtitles from timed words, by the rules of kasr/decoding/words.py.

/** @import { Transcript, Word } from "../export/kasr.js" */

const [LINE_CHARACTERS, MAX_CUE_SECONDS, PAUSE_SECONDS, LINGER_SECONDS] = [42, 6, 0.8, 0.4];
const WIDE = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Hangul}]/gu;

/** The words, each with the space that comes before it in the text. @param {Transcript} transcript @returns {Word[]} */
export function spaced({ text, words }) {
  let position = 0;
  return words.map((each, index) => {
    const found = Math.max(position, text.indexOf(each.word, position));
    const word = found > position || !index ? ` ${each.word}` : each.word;
    position = found + each.word.length;
    return { ...each, word };
  });
}

/** @param {Word[]} cue */
function linesOf(cue) {
  const lines = [cue[0].word.trimStart()];
  for (const { word } of cue.slice(1)) {
    const longer = lines[lines.length - 1] + word;
    if ([...longer.replace(/\p{Mn}/gu, "").replace(WIDE, "  ")].length <= LINE_CHARACTERS)
      lines[lines.length - 1] = longer;
    else lines.push(word.trimStart());
  }
  return lines;
}

/** @param {Word[]} cue @param {Word} word */
function isComplete(cue, word) {
  const [start, last] = [cue[0].start, cue[cue.length - 1]];
  const isFull = word.end - start > MAX_CUE_SECONDS || linesOf([...cue, word]).length > 2;
  const endsSentence = /\p{Sentence_Terminal}$/u.test(last.word) && last.end - start > 1;
  return (isFull || endsSentence || word.start - last.end >= PAUSE_SECONDS) && word.start > start;
}

/** @param {Word[]} words As `spaced` gives them. @param {"srt" | "vtt"} style */
export function subtitles(words, style) {
  /** @type {Word[][]} */
  const cues = [];
  for (const word of words) {
    if (cues.length && !isComplete(cues[cues.length - 1], word)) cues[cues.length - 1].push(word);
    else cues.push([word]);
  }
  /** @param {number} seconds */
  const time = (seconds) =>
    new Date(Math.round(seconds * 1000))
      .toISOString()
      .slice(11, 23)
      .replace(".", style === "srt" ? "," : ".");
  const blocks = cues.map((cue, index) => {
    const [start, next, text] = [cue[0].start, cues[index + 1]?.[0].start ?? Infinity, linesOf(cue).join("\n")];
    const end = Math.max(
      Math.min(cue[cue.length - 1].end + LINGER_SECONDS, start + MAX_CUE_SECONDS, next),
      start + 0.001,
    );
    const times = `${time(start)} --> ${time(end)}`;
    // SRT has no escapes, so an invisible word joiner breaks up what players would take for a tag or a time.
    if (style === "srt") return `${index + 1}\n${times}\n${text.replace(/<|\{|\\|--(?=>)/g, "$&\u2060")}\n`;
    return `${times}\n${text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;")}\n`;
  });
  return [...(style === "vtt" ? ["WEBVTT\n"] : []), ...blocks].join("\n");
}
