format: 1
name: gland-t2
role: gland-mr
version: ebf65a15
licence: CC BY-NC-SA 4.0
data: real and simulated
training: 9 T2 scans, and 90 CT scans given random T2-like contrast; 4500 steps; seed 0.
phases: []
sources:
- 'CHAOS (Kavur et al.), CC BY-NC-SA 4.0 (unconfirmed), as resampled for Q-Net: 15 axial fat-saturated
  T2 scans of healthy people; 9 for training, 2 for validation, 4 for testing. Liver, kidneys and
  spleen were labelled by the data set''s annotators. The pancreas is model-labelled: drafts by the
  CT gland model, redrawn where pictures of the slices showed them wrong.'
- 'CT given random T2-like contrast, in axial and coronal thick slices. PANORAMA (Alves et al. 2024,
  doi 10.5281/zenodo.10599559), CC BY-NC 4.0: 83 crops. One scan each from NIH Pancreas-CT (Roth et
  al.), AMOS22 (Ji et al.), C4KC-KiTS (Heller et al.), HCC-TACE-Seg (Moawad et al.) and CMB-CRC, all
  CC BY (unconfirmed but for HCC-TACE-Seg); CHAOS; and TotalSegmentator''s example, Apache-2.0.'
limits:
- It marks where cysts are sought. It is too rough to measure the gland.
- Its figures are agreement with model-labelled outlines, which no radiologist has seen.
- It saw no real coronal scan, and none without fat saturation. It was looked at on one.
- Cysts in the pancreas, liver and kidneys were simulated. It saw no real polycystic organ.
- Its liver, kidneys and spleen serve only to rule cysts out, and are often wrong away from the gland.
- The test cases were scored more than once, and no choice rested on them.
held_out:
  T2, validation:
    cases: 2
    mean Dice: 0.8
    lowest: 0.79
    share of the gland searched: 0.91
  T2, test:
    cases: 4
    mean Dice: 0.73
    lowest: 0.66
    share of the gland searched: 0.88
