"""llama.cpp, for a GGUF file that the user brings."""
