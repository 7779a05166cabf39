format: 1
name: gland-ct
role: gland
version: 3f57224a
licence: CC BY-NC-SA 4.0
data: real and simulated
training: '107 scans of 102 patients: 77 with an outlined tumour, 0 with an outlined cyst, and 17
  with a model-labelled gland; slabs through 141 solid lesions and 29 cysts; one more unenhanced scan
  and one without a pancreas; size cpu; outliner 4500 steps; seed 0. The locator went on from the
  starting model''s, at 4 mm, for 3256 steps on a GPU with batches three times the preset''s.'
phases: []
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
- CMB-CRC (TCIA), CC BY 4.0 (unconfirmed), one chest scan with no pancreas in view.
- Real lesions, simulated cysts and normal tissue were grafted into other glands, and dilated ducts
  were simulated.
- Glands, ducts and vessels without a label were labelled by gland-ct b4d53cec (CC BY-NC-SA 4.0) and
  pdac-ct f890c42a (CC BY-NC-SA 4.0).
- For the locator, they were labelled by gland-ct b9e63819 and pdac-ct 028b92e8 (both CC BY-NC-SA
  4.0).
- It started from gland-ct b4d53cec, CC BY-NC-SA 4.0.
limits:
- Not for children, or after pancreatic surgery.
- Most training patients have pancreatic cancer and a portal-phase scan.
- The test crops' parenchyma labels are another model's, so Dice there is agreement with it.
- One unenhanced scan was trained on, and one scored.
- The patches and the loss were adjusted during and after training, on the validation cases, so a
  rerun will differ.
held_out:
  pdac-crops, validation:
    cases: 6
    mean Dice: 0.921
    median: 0.92
    lowest: 0.887
    left out as cut off: ''
  pdac-crops, test:
    cases: 20
    mean Dice: 0.889
    median: 0.9
    lowest: 0.756
    left out as cut off: pan_100220
  abdomen-ct, test:
    cases: 1
    mean Dice: 0.815
    median: 0.815
    lowest: 0.815
    left out as cut off: ''
  whole-ct, test:
    cases: 6
    mean Dice: 0.794
    median: 0.792
    lowest: 0.733
    left out as cut off: ''
  whole-ct, validation:
    cases: 3
    mean Dice: 0.759
    median: 0.776
    lowest: 0.62
    left out as cut off: ''
