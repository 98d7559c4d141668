"""Labels that are more than a class: boxes, masks, tags and answers, in their usual files."""
