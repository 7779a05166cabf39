# The bundled gland model. Paths start at the folder that --root names.
name: gland-ct
licence: CC BY-NC-SA 4.0
sources:
  - >-
    PANORAMA (Alves et al. 2024, doi 10.5281/zenodo.10599559), CC BY-NC 4.0: portal-phase crops
    of patients with pancreatic cancer. Tumours were outlined by PANORAMA's investigators under a
    radiologist; parenchyma, duct and vessels by PANORAMA's model.
  - >-
    NIH Pancreas-CT (Roth et al., TCIA), CC BY 3.0 (unconfirmed): one scan, labelled by the
    data set's annotators.
  - TotalSegmentator's example scan (Wasserthal et al.), Apache-2.0, with that model's labels.
  - CMB-CRC (TCIA), CC BY 4.0 (unconfirmed), one chest scan with no pancreas in view.
  - >-
    C4KC-KiTS (Heller et al., TCIA), CC BY 3.0 (unconfirmed), three phases of one patient, and
    CHAOS (Kavur et al.), CC BY-NC-SA 4.0 (unconfirmed), one scan: model-labelled in training.
  - >-
    For testing only, AMOS22 (Ji et al.), CC BY 4.0 (unconfirmed): one whole scan, with labels
    corrected by the data set's annotators.
limits:
  - Nearly all training and test patients have pancreatic cancer and a portal-phase scan.
  - The test crops' parenchyma labels are another model's, so Dice is agreement with that model.
  - Whole scans were scored on one patient. Other phases were not scored.
  - Not for children, or after pancreatic surgery.
datasets:
  - folder: pdac-crops
    validation: [pan_100245, pan_100698, pan_101015, pan_101413, pan_101819, pan_102115]
scans:
  - {image: abdomen-ct/nih_0001.nii.gz, labels: abdomen-ct/nih_0001_labels.nii.gz}
  - image: abdomen-ct/totalseg_example.nii.gz
    labels: abdomen-ct/totalseg_example_labels.nii.gz
    label_names: {pancreas: 7}
  - {image: abdomen-ct/chest_no_pancreas.nii.gz, no_pancreas: true}
  - {image: abdomen-ct/chaos_portal.nii.gz}
  - {image: abdomen-ct/kits_00000_arterial.nii.gz, patient: kits_00000}
  - {image: abdomen-ct/kits_00000_delayed.nii.gz, patient: kits_00000}
  - {image: abdomen-ct/kits_00000_unenhanced.nii.gz, patient: kits_00000}
  - image: abdomen-ct/amos_0018.nii.gz
    labels: abdomen-ct/amos_0018_labels.nii.gz
    label_names: {pancreas: 10}
    split: test
