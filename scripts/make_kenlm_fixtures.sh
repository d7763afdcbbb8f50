#!/bin/sh
# Writes tests/kenlm_reference: a model of four sentences, and the same as KenLM's build_binary stores it.
set -e
cd "$(dirname "$0")/../tests/kenlm_reference"
printf 'the cat sat on the mat\nthe dog sat on the cat\na dog ran\nthe café is open\n' > text
kasr lm build text --out lm.arpa
rm text
build_binary probing lm.arpa probing.binary
build_binary trie lm.arpa trie.binary
build_binary -v trie lm.arpa wordless.binary
