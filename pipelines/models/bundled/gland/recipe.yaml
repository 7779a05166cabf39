# The bundled gland model. Paths start at the folder that --root names.
include: ../ct.yaml
name: gland-ct
sources:
  - CMB-CRC (TCIA), CC BY 4.0 (unconfirmed), one chest scan with no pancreas in view.
limits:
  - Most training patients have pancreatic cancer and a portal-phase scan.
  - The test crops' parenchyma labels are another model's, so Dice there is agreement with it.
  - One unenhanced scan was trained on, and one scored.
scans:
  - {image: abdomen-ct/chest_no_pancreas.nii.gz, no_pancreas: true}
  - {image: abdomen-ct/kits_00000_unenhanced.nii.gz, patient: kits_00000, no_tumour: true}
