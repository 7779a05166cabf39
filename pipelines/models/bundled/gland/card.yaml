format: 1
name: gland-ct
role: gland
version: b4d53cec
licence: CC BY-NC-SA 4.0
data: real
training: 80 labelled scans and 4 model-labelled ones; size cpu; outliner 11000 steps, locator 3000
  steps; seed 0.
phases: []
sources:
- 'PANORAMA (Alves et al. 2024, doi 10.5281/zenodo.10599559), CC BY-NC 4.0: portal-phase crops of
  patients with pancreatic cancer. Tumours were outlined by PANORAMA''s investigators under a radiologist;
  parenchyma, duct and vessels by PANORAMA''s model.'
- 'NIH Pancreas-CT (Roth et al., TCIA), CC BY 3.0 (unconfirmed): one scan, labelled by the data set''s
  annotators.'
- TotalSegmentator's example scan (Wasserthal et al.), Apache-2.0, with that model's labels.
- CMB-CRC (TCIA), CC BY 4.0 (unconfirmed), one chest scan with no pancreas in view.
- 'C4KC-KiTS (Heller et al., TCIA), CC BY 3.0 (unconfirmed), three phases of one patient, and CHAOS
  (Kavur et al.), CC BY-NC-SA 4.0 (unconfirmed), one scan: model-labelled in training.'
- 'For testing only, AMOS22 (Ji et al.), CC BY 4.0 (unconfirmed): one whole scan, with labels corrected
  by the data set''s annotators.'
limits:
- Nearly all training and test patients have pancreatic cancer and a portal-phase scan.
- The test crops' parenchyma labels are another model's, so Dice is agreement with that model.
- Whole scans were scored on one patient. Other phases were not scored.
- Not for children, or after pancreatic surgery.
held_out:
  pdac-crops, validation:
    cases: 6
    mean Dice: 0.915
    median: 0.91
    lowest: 0.871
  pdac-crops, test:
    cases: 21
    mean Dice: 0.881
    median: 0.907
    lowest: 0.687
  scans, test:
    cases: 1
    mean Dice: 0.826
    median: 0.826
    lowest: 0.826
