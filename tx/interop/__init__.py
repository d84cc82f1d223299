"""Models from Hugging Face, and models for other runtimes."""
