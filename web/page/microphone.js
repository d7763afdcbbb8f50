// Records from the microphone, and keeps the recording so that it can be played.

const CAUSES = /** @type {Record<string, string>} */ ({
  NotAllowedError: "This page may not use the microphone. Allow it in the browser's site settings, or choose a file.",
  NotFoundError: "There is no microphone. Connect one, or choose a file.",
  NotReadableError: "The microphone is in use by another program, or has failed.",
});

export async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers give the microphone only to pages on HTTPS or localhost. A file works here.");
  }
  // The model was not trained on what these filters make of speech.
  const audio = { channelCount: 1, echoCancellation: false, noiseSuppression: false };
  const media = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(CAUSES[error.name] ?? `The microphone cannot be opened: ${error.message}`);
  });
  const context = new AudioContext();
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const capture = new AudioWorkletNode(context, "capture", {
    numberOfOutputs: 0,
    channelCount: 1,
    channelCountMode: "explicit",
  });
  /** @type {Int16Array<ArrayBuffer>[]} */
  const recorded = [];
  return {
    sampleRate: context.sampleRate,
    /** @param {(samples: Float32Array) => void} take @param {() => void} lost */
    start(take, lost) {
      capture.port.onmessage = (/** @type {MessageEvent<Float32Array>} */ { data }) => {
        recorded.push(Int16Array.from(data, (x) => Math.max(-1, Math.min(1, x)) * 32767));
        take(data);
      };
      media.getAudioTracks()[0].onended = lost;
      context.createMediaStreamSource(media).connect(capture);
      context.resume();
    },
    /** Returns the recording as a WAV file. */
    close() {
      capture.port.onmessage = null;
      media.getTracks().forEach((track) => track.stop());
      context.close();
      const [size, rate] = [recorded.reduce((sum, block) => sum + block.byteLength, 0), context.sampleRate];
      const layout = Uint32Array.of(16, 0x10001, rate, 2 * rate, 0x100002); // PCM, one channel, 16 bits
      const header = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", layout, "data", Uint32Array.of(size)];
      return new Blob([...header, ...recorded], { type: "audio/wav" });
    },
  };
}
