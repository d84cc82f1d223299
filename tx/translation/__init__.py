"""The Translator: strings in, strings out; and scoring it on held-out pairs."""
