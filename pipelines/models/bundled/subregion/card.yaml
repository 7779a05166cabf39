format: 1
name: subregion-ct
role: subregion
version: 1a27921e
licence: CC BY-NC-SA 4.0
data: real
training: 178 glands, 78 of them with images; 5 more had no usable labels; size cpu; 1000 steps; seed
  0.
phases: []
sources:
- 'PANORAMA (Alves et al. 2024, doi 10.5281/zenodo.10599559), CC BY-NC 4.0: portal-phase crops of
  patients with pancreatic cancer, and label volumes without images of patients without it. Tumours
  were outlined by PANORAMA''s investigators under a radiologist; parenchyma, duct and vessels by
  PANORAMA''s model.'
limits:
- Head, body and tail are rule-derived, from the left edges of the superior mesenteric vein and the
  aorta. The figures measure agreement with that rule, not with radiologists.
- The figures are given the reference gland, so they leave out the gland model's errors.
- The vessels come from the gland model, which trained on most four-fold cases. Only the test cases
  are unseen by both models.
- The test cases were scored twice, before and after the search for the vessels' edges was changed
  and training lengthened. Both were chosen on training and validation cases.
- The figures were measured with the vessels of gland-ct b4d53cec, not of the bundled gland model.
- Not for a gland after surgery.
held_out:
  'four folds: Bayes alone':
    cases: 78
    head: 0.884
    body: 0.432
    tail: 0.875
    mean Dice: 0.731
  'four folds: U-Net alone, without vessels':
    cases: 78
    head: 0.96
    body: 0.674
    tail: 0.939
    mean Dice: 0.858
  'four folds: U-Net alone':
    cases: 78
    head: 0.994
    body: 0.943
    tail: 0.988
    mean Dice: 0.975
  'four folds: joint, without vessels':
    cases: 78
    head: 0.963
    body: 0.643
    tail: 0.936
    mean Dice: 0.847
  'four folds: joint':
    cases: 78
    head: 0.994
    body: 0.935
    tail: 0.989
    mean Dice: 0.973
  'four folds: the rule on found vessels':
    cases: 78
    head: 0.996
    body: 0.962
    tail: 0.993
    mean Dice: 0.983
  'test cases: Bayes alone':
    cases: 19
    head: 0.891
    body: 0.406
    tail: 0.868
    mean Dice: 0.722
  'test cases: U-Net alone, without vessels':
    cases: 19
    head: 0.973
    body: 0.681
    tail: 0.939
    mean Dice: 0.864
  'test cases: U-Net alone':
    cases: 19
    head: 0.993
    body: 0.863
    tail: 0.969
    mean Dice: 0.941
  'test cases: joint, without vessels':
    cases: 19
    head: 0.973
    body: 0.674
    tail: 0.935
    mean Dice: 0.861
  'test cases: joint':
    cases: 19
    head: 0.993
    body: 0.868
    tail: 0.97
    mean Dice: 0.943
  'test cases: the rule on found vessels':
    cases: 19
    head: 0.987
    body: 0.858
    tail: 0.972
    mean Dice: 0.939
