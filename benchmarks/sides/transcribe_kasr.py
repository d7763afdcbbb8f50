"""Transcribes clips with an export. Arguments: the export, and the clips' .npz file."""

import sys

import work

import kasr

if __name__ == "__main__":
    model = kasr.load(sys.argv[1])
    work.report(**work.timed_transcripts(lambda clip: model.transcribe(clip, work.RATE).text, sys.argv[2]))
