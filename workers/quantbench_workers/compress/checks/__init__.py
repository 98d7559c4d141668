"""Compare a draft with the float model, and find and mend the layers that harm it."""
