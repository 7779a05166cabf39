# The bundled PDAC model, trained with --hide 20 --compare.
# Paths start at the folder that --root names.
name: pdac-ct
licence: CC BY-NC-SA 4.0
data: real and simulated
phases: [portal]
sources:
  - >-
    PANORAMA (Alves et al. 2024, doi 10.5281/zenodo.10599559), CC BY-NC 4.0: portal-phase crops
    of patients with pancreatic cancer. Tumours were outlined by PANORAMA's investigators under a
    radiologist; parenchyma, ducts and vessels by PANORAMA's model.
  - >-
    Scans with no known pancreatic tumour. NIH Pancreas-CT (Roth et al., TCIA), CC BY 3.0
    (unconfirmed), one scan, labelled by the data set's annotators. TotalSegmentator's example scan
    (Wasserthal et al.), Apache-2.0, with that model's labels. C4KC-KiTS (Heller et al., TCIA),
    CC BY 3.0 (unconfirmed), two phases of one patient, model-labelled.
  - >-
    CHAOS (Kavur et al.), CC BY-NC-SA 4.0 (unconfirmed), one more such scan, model-labelled. For
    testing only, one scan of AMOS22 (Ji et al.), CC BY 4.0 (unconfirmed).
limits:
  - Every training cancer is an adenocarcinoma in the portal phase. Other lesions were never shown.
  - It learned from four patients without a tumour, one unenhanced. Its false-alarm rate is unknown.
  - >-
    The test cases were scored three times, so their figures are a little optimistic. The first
    student alone, without the rule that an uncertain lesion must be dark, had Dice 0.456 and found
    16 of 21. This model at a least confidence of 0.95, which a teacher's error had set, had 0.406
    and found 13.
  - The duct and vessel labels are another model's.
  - Not for children, or after pancreatic surgery.
datasets:
  - folder: pdac-crops
    validation: [pan_100245, pan_100698, pan_101015, pan_101413, pan_101819, pan_102115]
scans:
  - image: abdomen-ct/nih_0001.nii.gz
    labels: abdomen-ct/nih_0001_labels.nii.gz
    no_tumour: true
  - image: abdomen-ct/totalseg_example.nii.gz
    labels: abdomen-ct/totalseg_example_labels.nii.gz
    label_names: {pancreas: 7}
    no_tumour: true
  - {image: abdomen-ct/kits_00000_arterial.nii.gz, patient: kits_00000, no_tumour: true}
  - {image: abdomen-ct/kits_00000_delayed.nii.gz, patient: kits_00000, no_tumour: true}
  - {image: abdomen-ct/chaos_portal.nii.gz, no_tumour: true, split: validation}
  - {image: abdomen-ct/amos_0018.nii.gz, no_tumour: true, split: test}
