// Connects the page to `kasr serve`.

/** @import { Connect, LiveEvents, LiveSession } from "../types/page.js" */

const GONE = "The server does not answer. Check that it is running, and try again.";

/** A failure's `cause` is the server's code for it. @param {{message: string, code: string}} error */
function failure({ message, code }) {
  return new Error(message, { cause: code });
}

/** @type {Connect} */
export async function connect({ key }) {
  /** @param {string} path @param {RequestInit} [options] */
  async function call(path, options) {
    const headers = key ? { authorization: `Bearer ${key}` } : undefined;
    const response = await fetch(path, { ...options, headers }).catch(() => Promise.reject(new Error(GONE)));
    const answer = await response.json().catch(() => Promise.reject(new Error(GONE)));
    if (!response.ok) throw failure(answer.error);
    return answer;
  }

  return {
    name: (await call("v1/models")).data[0].id,
    privacy: "Your audio goes to this server, which does not keep it.",
    transcribe(file) {
      const body = new FormData();
      body.set("response_format", "verbose_json");
      body.set("file", file);
      return call("v1/audio/transcriptions", { method: "POST", body });
    },
    listen: (rate, events) => listen(key, rate, events),
  };
}

/** @param {string} key @param {number} rate @param {LiveEvents} events @returns {Promise<LiveSession>} */
function listen(key, rate, events) {
  const url = new URL(`v1/listen?sample_rate=${rate}`, location.href.replace(/^http/, "ws"));
  const hex = [...key].map((letter) => letter.charCodeAt(0).toString(16)).join("");
  const socket = new WebSocket(url, ["kasr", ...(key ? [`key.${hex}`] : [])]);
  const [ready, closed] = [Promise.withResolvers(), Promise.withResolvers()];
  let [error, isReady, isFinishing, isDone] = [new Error(GONE), false, false, false];

  socket.onmessage = ({ data }) => {
    const { type, ...fields } = JSON.parse(data);
    if (type === "ready") ready.resolve((isReady = true));
    if (type === "partial") events.partial(fields.text);
    if (type === "utterance") events.utterance(fields);
    if (type === "error") error = failure(fields.error);
    if (type === "done") isDone = isFinishing;
  };
  socket.onclose = () => {
    if (!isReady) ready.reject(error);
    else if (!isDone) events.error(error);
    closed.resolve(undefined);
  };
  /** @param {string | Int16Array} message */
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(message);
  return ready.promise.then(() => ({
    feed: (samples) => void send(Int16Array.from(samples, (x) => Math.round(Math.max(-1, Math.min(1, x)) * 32767))),
    async finish() {
      isFinishing = true;
      send(JSON.stringify({ type: "finish" }));
      await closed.promise;
    },
  }));
}
