format: 1
name: lesions-ct
role: lesions
version: 7bcda6b7
licence: CC BY-NC-SA 4.0
data: real and simulated
training: '107 scans of 102 patients: 77 with an outlined tumour, 0 with an outlined cyst, and 17
  with a model-labelled gland; slabs through 141 solid lesions and 29 cysts; size cpu; 8500 steps;
  seed 0.'
phases:
- portal
sources:
- 'PANORAMA (Alves et al. 2024, doi 10.5281/zenodo.10599559), CC BY-NC 4.0: portal-phase crops of
  patients with pancreatic cancer. Tumours were outlined by PANORAMA''s investigators under a radiologist;
  parenchyma, ducts and vessels by PANORAMA''s model.'
- 'Medical Segmentation Decathlon (Simpson et al. 2019, Antonelli et al. 2022), CC BY-SA 4.0 (unconfirmed),
  with outlines as republished by ULS23, CC BY-NC-SA 4.0 (unconfirmed): a few slices through each
  of many cysts and solid lesions, outlined by a radiologist. Whether each is cystic or solid is model-labelled.'
- 'Scans with no known pancreatic tumour and a gland outlined by the data set''s annotators: BTCV
  (Landman et al. 2015), CC BY 4.0 (unconfirmed), and NIH Pancreas-CT (Roth et al., TCIA), CC BY 3.0
  (unconfirmed). Their ducts and smaller vessels are model-labelled.'
- 'Scans with no known pancreatic tumour, model-labelled: HCC-TACE-Seg (Moawad et al., TCIA), CC BY
  4.0; Adrenal-ACC-Ki67-Seg (Moawad et al. 2023) and Colorectal-Liver-Metastases (Simpson et al. 2023),
  CC BY 4.0 (unconfirmed); LIDC-IDRI (Armato et al. 2015) and C4KC-KiTS (Heller et al.), CC BY 3.0
  (unconfirmed), all from TCIA; CHAOS (Kavur et al.), CC BY-NC-SA 4.0 (unconfirmed); TotalSegmentator''s
  example scan (Wasserthal et al.), Apache-2.0.'
- 'For validation and testing only: LiTS (Bilic et al.), CC BY-NC-ND 4.0 (unconfirmed); AMOS22 (Ji
  et al.), CC BY 4.0 (unconfirmed); Pancreatic-CT-CBCT-SEG (Hong et al. 2021, TCIA), CC BY 4.0.'
- Real lesions, simulated cysts and normal tissue were grafted into other glands, and dilated ducts
  were simulated.
- Glands, ducts and vessels without a label were labelled by the bundled gland model shortly before
  its training ended (CC BY-NC-SA 4.0) and pdac-ct f890c42a (CC BY-NC-SA 4.0).
- It started from lesions-ct e45847f5, CC BY-NC-SA 4.0.
limits:
- Not for children, or after pancreatic surgery.
- Nearly every solid lesion with its whole gland is an adenocarcinoma in the portal phase.
- Real cysts were seen only as a few slices, and were scored as grafts in other people's glands.
- Pancreatitis and pseudocysts were never labelled as such.
- Nobody has certified the scans without a tumour, and their ducts' labels are a model's.
- The patches and the loss were adjusted during and after training, on the validation cases, so a
  rerun will differ.
- 'The thresholds were also fitted on two more phases of one validation patient (HCC_005), which the
  recipe does not list. The test cases were scored four times, once before that fit.'
held_out:
  'test: no tumour, with a lesion':
    of: 19
    value: 0.105
    95 % interval: 0.03 to 0.31
  'test: no tumour, not cleared':
    of: 19
    value: 0.158
    95 % interval: 0.06 to 0.38
  'test: cancers, urgent by a lesion or the ducts':
    of: 22
    value: 0.864
    95 % interval: 0.67 to 0.95
  'test: cancers, with a cyst':
    of: 22
    value: 0.273
    95 % interval: 0.13 to 0.48
  'test: cancer against none, matched, AUROC':
    of: 40
    value: 0.98
    95 % interval: ''
  'test: cancers, found':
    of: 21
    value: 0.81
    95 % interval: 0.60 to 0.92
  'test: cancers, Dice':
    of: 21
    value: 0.553
    95 % interval: 0.42 to 0.67
  'test: real cysts, grafted, found':
    of: 24
    value: 0.833
    95 % interval: 0.64 to 0.93
  'test: real cysts, grafted, Dice':
    of: 24
    value: 0.694
    95 % interval: 0.55 to 0.82
  'test: real cysts, shrunk to 10 to 20 mm, found':
    of: 24
    value: 0.708
    95 % interval: 0.51 to 0.85
  'test: real cysts, shrunk to 10 to 20 mm, Dice':
    of: 24
    value: 0.599
    95 % interval: 0.44 to 0.75
  'test: simulated cysts, found':
    of: 21
    value: 0.81
    95 % interval: 0.60 to 0.92
  'test: simulated cysts, Dice':
    of: 21
    value: 0.681
    95 % interval: 0.52 to 0.82
  'test: long axis of cancers, bias in mm':
    of: 17
    value: -1.005
    95 % interval: -4.52 to 2.88
  'test: long axis of cancers, within 3 mm':
    of: 17
    value: 0.412
    95 % interval: 0.22 to 0.64
  'test: long axis of cysts, bias in mm':
    of: 54
    value: -0.45
    95 % interval: -1.19 to 0.23
  'test: long axis of cysts, within 3 mm':
    of: 54
    value: 0.815
    95 % interval: 0.69 to 0.90
  'test: reported lesions that are indeterminate':
    of: 88
    value: 0.068
    95 % interval: 0.03 to 0.14
