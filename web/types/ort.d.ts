// An export's ort.js is this package's build for WebAssembly.
export * from "onnxruntime-web";
