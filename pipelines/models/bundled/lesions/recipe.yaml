# The bundled model for the role lesions. Paths start at the folder that --root names.
include: ../ct.yaml
name: lesions-ct
phases: [portal]
limits:
  - Nearly every solid lesion with its whole gland is an adenocarcinoma in the portal phase.
  - Real cysts were seen only as a few slices, and were scored as grafts in other people's glands.
  - Pancreatitis and pseudocysts were never labelled as such.
  - Nobody has certified the scans without a tumour, and their ducts' labels are a model's.
