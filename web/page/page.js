// The page's states and controls. recognizer.js connects it to an exported model, or to `kasr serve`.

import { openMicrophone } from "./microphone.js";
import { connect } from "./recognizer.js";
import { add, byId, clear, finish, showPartial } from "./transcript.js";

/** @import { Recognizer } from "../types/page.js" */

/** The page keeps a recording in memory, so it ends after this long. */
const MAX_MINUTES = 30;

/** @type {Recognizer} */
let recognizer;
/** Ends the recording, if there is one. @type {((error?: Error) => void) | undefined} */
let stop;

/** @param {"loading" | "failed" | "ready" | "listening" | "working"} state @param {string | Error} message */
function show(state, message) {
  document.body.dataset.state = state;
  Object.assign(
    byId("status"),
    message instanceof Error
      ? { textContent: message.message, className: "problem" }
      : { textContent: message, className: "" },
  );
  byId("record").textContent = state === "listening" ? "Stop" : "Start listening";
  // A button that is disabled for a moment would lose the keyboard's focus.
  byId("record").disabled = byId("choose").disabled = state === "loading" || state === "failed";
  byId("record").ariaDisabled = String(state === "working");
  byId("choose").ariaDisabled = String(state !== "ready");
  byId("progress").removeAttribute("value");
}

const isReady = () => document.body.dataset.state === "ready";
/** @param {number} fraction */
const progress = (fraction) => fraction && (byId("progress").value = fraction);

/** @param {string} key */
async function start(key) {
  show("loading", "Loading the model…");
  try {
    recognizer = await connect({ key, progress });
    byId("about").textContent = `Model: ${recognizer.name}. ${recognizer.privacy}`;
    byId("login").hidden = true;
    show("ready", "Ready.");
  } catch (/** @type {any} */ error) {
    const needsKey = error.cause === "invalid_api_key";
    byId("login").hidden = !needsKey;
    if (needsKey) byId("key").focus();
    show("failed", needsKey && !key ? "This server needs its API key." : error);
  }
}

/** @param {Blob} audio @param {string} name @param {string} remedy */
function conclude(audio, name, remedy) {
  if (finish(audio, name)) show("ready", "Done. Choose a word to hear it.");
  else show("ready", byId("utterances").hasChildNodes() ? "Done." : `No speech was recognised. ${remedy}`);
}

/** @param {File | undefined} file */
async function transcribe(file) {
  if (!file || !isReady()) return;
  clear();
  show("working", `Transcribing ${file.name}…`);
  try {
    add(await recognizer.transcribe(file, progress));
    conclude(file, file.name.replace(/\.[^.]*$/, ""), `Check that ${file.name} is in the model's language.`);
  } catch (/** @type {any} */ error) {
    show("ready", new Error(`${file.name}: ${error.message}`));
  }
}

async function record() {
  show("working", "Waiting for the microphone…");
  const microphone = await openMicrophone();
  /** @type {PromiseWithResolvers<Error | void>} */
  const ended = Promise.withResolvers();
  /** @type {Error | undefined} */
  let failure;
  /** @param {Error} error */
  const fail = (error) => ended.resolve(void (failure ??= error));
  const session = await recognizer
    .listen(microphone.sampleRate, { partial: showPartial, utterance: add, error: fail })
    .catch((error) => {
      microphone.close();
      throw error;
    });
  clear();
  show("listening", "Listening…");
  stop = ended.resolve;
  const timer = setTimeout(() => fail(new Error(`A recording ends after ${MAX_MINUTES} minutes.`)), MAX_MINUTES * 60e3);
  microphone.start(
    (samples) => {
      byId("level").value = 20 * Math.log10(samples.reduce((peak, x) => Math.max(peak, Math.abs(x)), 1e-3));
      session.feed(samples);
    },
    () => fail(new Error("The microphone has stopped.")),
  );
  await ended.promise;
  clearTimeout(timer);
  stop = undefined;
  const audio = microphone.close();
  show("working", "Finishing…");
  await session.finish().catch(fail);
  conclude(audio, "recording", "Check that the level meter moves when you speak.");
  if (failure) throw failure;
}

byId("record").onclick = () => (stop ? stop() : isReady() && record().catch((error) => show("ready", error)));
byId("choose").onclick = () => isReady() && byId("file").click();
byId("file").onchange = () => transcribe(byId("file").files[0]).then(() => (byId("file").value = ""));
byId("login").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  start(byId("key").value);
};
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover" && isReady());
    if (name === "drop") transcribe(/** @type {DragEvent} */ (event).dataTransfer?.files[0]);
  });
}
start("");
