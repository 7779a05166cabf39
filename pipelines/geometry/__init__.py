"""Volumes and masks in patient space: resampling, connected components and diameters."""
