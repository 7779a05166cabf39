"""Every section of the settings, validated once at the start."""
