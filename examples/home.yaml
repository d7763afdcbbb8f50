# An example grammar, in hassil's format: kasr init examples/home.yaml
language: en
intents:
  SetLight:
    data:
      - sentences:
          - "<switch> ({state};[the] {room} light[s])"
          - "{room} light[s] {state}"
  SetBrightness:
    data:
      - sentences:
          - "(set|dim) [the] {room} light[s] to {brightness} percent"
  StartTimer:
    data:
      - sentences:
          - "(set|start) a timer for {minutes} minute[s]"
      - sentences:
          - "(set|start) a timer for half an hour"
        slots: {minutes: 30}
  CancelTimer:
    data:
      - sentences:
          - "(cancel|stop) [the] timer"
expansion_rules:
  switch: "(turn|switch)"
lists:
  state:
    values: ["on", "off"]
  room:
    values:
      - kitchen
      - bedroom
      - hall
      - in: "(living|sitting) room"
        out: living room
  brightness:
    range: {from: 10, to: 100, step: 10}
  minutes:
    range: {from: 1, to: 30}
skip_words: [please]
