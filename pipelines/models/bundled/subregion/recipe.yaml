# The bundled subregion model. Paths start at the folder that --root names.
name: subregion-ct
licence: CC BY-NC-SA 4.0
sources:
  - >-
    PANORAMA (Alves et al. 2024, doi 10.5281/zenodo.10599559), CC BY-NC 4.0: portal-phase crops
    of patients with pancreatic cancer, and label volumes without images of patients without it.
    Tumours were outlined by PANORAMA's investigators under a radiologist; parenchyma, duct and
    vessels by PANORAMA's model.
limits:
  - >-
    Head, body and tail are rule-derived, from the left edges of the superior mesenteric vein and
    the aorta. The figures measure agreement with that rule, not with radiologists.
  - The figures are given the reference gland, so they leave out the gland model's errors.
  - >-
    The vessels come from the gland model, which trained on most four-fold cases. Only the test
    cases are unseen by both models.
  - >-
    The test cases were scored twice, before and after the search for the vessels' edges was
    changed and training lengthened. Both were chosen on training and validation cases.
  - Not for a gland after surgery.
datasets:
  - folder: pdac-crops
shapes:
  - folder: gland-shapes
    label_names: {veins: 2, arteries: 3, parenchyma: 4, pancreatic_duct: 5}
