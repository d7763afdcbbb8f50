// Passes the microphone's samples to the page in blocks, from the browser's audio thread.

const BLOCK = 4096;

registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    block = new Float32Array(BLOCK);
    size = 0;

    /** @param {Float32Array[][]} inputs */
    process([[samples = new Float32Array(0)]]) {
      for (const sample of samples) {
        this.block[this.size++] = sample;
        if (this.size === BLOCK) this.port.postMessage(this.block);
        this.size %= BLOCK;
      }
      return true;
    }
  },
);
