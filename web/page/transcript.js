// Shows transcripts. Whatever a model wrote goes into the page as text, never as HTML.

import { spaced, subtitles } from "./subtitles.js";

/** @import { Transcript, Word } from "../export/kasr.js" */

/** A word with a lower confidence is underlined. A click plays from this long before a word. */
const [UNSURE, LEAD_SECONDS] = [0.5, 0.2];
const STEPS = /** @type {Record<string, number>} */ ({ ArrowLeft: -1, ArrowRight: 1 });

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/** @param {string} tag @param {object} properties @param {...(Node | string)} children */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @type {HTMLAudioElement} */
const player = byId("player");
/** @type {{word: Word, node: HTMLElement}[]} */
let shown = [];
/** @type {Transcript[]} */
let transcripts = [];
/** @type {string[]} */
const urls = [];

export function clear() {
  [shown, transcripts] = [[], []];
  player.pause();
  urls.splice(0).forEach(URL.revokeObjectURL);
  byId("utterances").replaceChildren();
  showPartial("");
  byId("result").hidden = byId("outputs").hidden = true;
}

/** @param {string} text */
export function showPartial(text) {
  byId("partial").textContent = text;
  byId("result").hidden = false;
}

/** @param {Transcript} transcript */
export function add(transcript) {
  transcripts.push(transcript);
  showPartial("");
  const line = element("p", { dir: "auto" });
  for (const word of spaced(transcript)) {
    const className = word.confidence < UNSURE ? "word unsure" : "word";
    // Tab reaches one word, and the arrow keys the others.
    const node = element("span", { className, role: "button", tabIndex: shown.length ? -1 : 0 }, word.word.trimStart());
    const index = shown.push({ word, node }) - 1;
    node.onclick = () => play(word);
    node.onkeydown = (event) => {
      if (event.key in STEPS) shown[index + STEPS[event.key]]?.node.focus();
      else if (event.key === "Enter" || event.key === " ") play(word);
      else return;
      event.preventDefault();
    };
    line.append(word.word.startsWith(" ") ? " " : "", node);
  }
  if (transcript.text) byId("utterances").append(line);
  else if ("intent" in transcript)
    byId("utterances").append(element("p", { className: "rejected" }, "No command was recognised."));
  if (transcript.intent) {
    const pairs = [["intent", transcript.intent], ...Object.entries(transcript.slots ?? {})];
    const items = pairs.map(([name, value]) =>
      element("div", {}, element("dt", {}, String(name)), element("dd", {}, String(value))),
    );
    byId("utterances").append(element("dl", {}, ...items));
  }
}

/** Offers the audio and the downloads, if there is any text. Returns whether there is. @param {Blob} audio @param {string} name */
export function finish(audio, name) {
  showPartial("");
  if (!shown.length) return false;
  /** @param {Blob} blob */
  const urlOf = (blob) => urls[urls.push(URL.createObjectURL(blob)) - 1];
  const words = shown.map((each) => each.word);
  const txt = transcripts.map(({ text }) => text && `${text}\n`).join("");
  for (const [kind, text] of Object.entries({ txt, srt: subtitles(words, "srt"), vtt: subtitles(words, "vtt") })) {
    Object.assign(byId(kind), {
      href: urlOf(new Blob([text], { type: "text/plain;charset=utf-8" })),
      download: `${name}.${kind}`,
    });
  }
  player.src = urlOf(audio);
  byId("outputs").hidden = false;
  return true;
}

/** @param {Word} word */
function play(word) {
  if (byId("outputs").hidden) return;
  player.currentTime = Math.max(0, word.start - LEAD_SECONDS);
  player.play().catch(() => {}); // The player itself shows that it cannot play a format.
}

player.ontimeupdate = () => {
  document.querySelector(".playing")?.classList.remove("playing");
  shown.findLast(({ word }) => word.start - LEAD_SECONDS <= player.currentTime + 0.001)?.node.classList.add("playing");
};
