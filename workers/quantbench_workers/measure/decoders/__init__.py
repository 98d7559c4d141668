"""What measuring a language model adds."""
