"""Training the solid-lesion model by teacher, professor and student, and scoring it alone."""
