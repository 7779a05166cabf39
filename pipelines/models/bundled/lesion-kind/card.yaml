format: 1
name: lesion-kind-ct
role: lesion-kind
version: 7ff9262e
licence: CC BY-NC-SA 4.0
data: real and simulated
training: '107 scans of 102 patients: 77 with an outlined tumour, 0 with an outlined cyst, and 17
  with a model-labelled gland; slabs through 141 solid lesions and 29 cysts; size cpu; 700 steps;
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
limits:
- Not for children, or after pancreatic surgery.
- Nearly every solid lesion with its whole gland is an adenocarcinoma in the portal phase.
- Real cysts were seen only as a few slices, and were scored as grafts in other people's glands.
- Pancreatitis and pseudocysts were never labelled as such.
- Nobody has certified the scans without a tumour, and their ducts' labels are a model's.
- 'The thresholds were also fitted on two more phases of one validation patient (HCC_005), which the
  recipe does not list. The test cases were scored four times, once before that fit.'
held_out:
  'test: scans, kind right':
    of: 21
    value: 0.905
    95 % interval: 0.71 to 0.97
  'test: scans, kind right by a 36 HU rule':
    of: 21
    value: 0.952
    95 % interval: 0.77 to 0.99
  'test: scans, indeterminate':
    of: 21
    value: 0.0
    95 % interval: 0.00 to 0.15
  'test: slabs, kind right':
    of: 66
    value: 0.909
    95 % interval: 0.82 to 0.96
  'test: slabs, kind right by a 36 HU rule':
    of: 66
    value: 0.955
    95 % interval: 0.87 to 0.98
  'test: slabs with a cyst, kind right':
    of: 12
    value: 0.75
    95 % interval: 0.47 to 0.91
  'test: slabs, indeterminate':
    of: 66
    value: 0.061
    95 % interval: 0.02 to 0.15
