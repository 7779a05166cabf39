# The data of the bundled models for CT. Paths start at the folder that --root names.
licence: CC BY-NC-SA 4.0
data: real and simulated
sources:
  - >-
    PANORAMA (Alves et al. 2024, doi 10.5281/zenodo.10599559), CC BY-NC 4.0: portal-phase crops
    of patients with pancreatic cancer. Tumours were outlined by PANORAMA's investigators under a
    radiologist; parenchyma, ducts and vessels by PANORAMA's model.
  - >-
    Medical Segmentation Decathlon (Simpson et al. 2019, Antonelli et al. 2022), CC BY-SA 4.0
    (unconfirmed), with outlines as republished by ULS23, CC BY-NC-SA 4.0 (unconfirmed): a few
    slices through each of many cysts and solid lesions, outlined by a radiologist. Whether each is
    cystic or solid is model-labelled.
  - >-
    Scans with no known pancreatic tumour and a gland outlined by the data set's annotators: BTCV
    (Landman et al. 2015), CC BY 4.0 (unconfirmed), and NIH Pancreas-CT (Roth et al., TCIA),
    CC BY 3.0 (unconfirmed). Their ducts and smaller vessels are model-labelled.
  - >-
    Scans with no known pancreatic tumour, model-labelled: HCC-TACE-Seg (Moawad et al., TCIA),
    CC BY 4.0; Adrenal-ACC-Ki67-Seg (Moawad et al. 2023) and Colorectal-Liver-Metastases (Simpson
    et al. 2023), CC BY 4.0 (unconfirmed); LIDC-IDRI (Armato et al. 2015) and C4KC-KiTS (Heller et
    al.), CC BY 3.0 (unconfirmed), all from TCIA; CHAOS (Kavur et al.), CC BY-NC-SA 4.0
    (unconfirmed); TotalSegmentator's example scan (Wasserthal et al.), Apache-2.0.
  - >-
    For validation and testing only: LiTS (Bilic et al.), CC BY-NC-ND 4.0 (unconfirmed); AMOS22 (Ji
    et al.), CC BY 4.0 (unconfirmed); Pancreatic-CT-CBCT-SEG (Hong et al. 2021, TCIA), CC BY 4.0.
limits:
  - Not for children, or after pancreatic surgery.
datasets:
  - folder: pdac-crops
    validation: [pan_100245, pan_100698, pan_101015, pan_101413, pan_101819, pan_102115]
slabs:
  - folder: lesion-slabs
    validation: [
      msd_045, msd_066, msd_080, msd_092, msd_103, msd_114, msd_130, msd_012, msd_032,
      msd_149, msd_172, msd_187, msd_204, msd_219, msd_234, msd_253, msd_267, msd_280,
      msd_294, msd_305, msd_320, msd_336, msd_354, msd_367, msd_382, msd_399, msd_412
    ]
scans:
  - {image: abdomen-ct/nih_0001.nii.gz, labels: abdomen-ct/nih_0001_labels.nii.gz, no_tumour: true}
  - image: abdomen-ct/totalseg_example.nii.gz
    labels: abdomen-ct/totalseg_example_labels.nii.gz
    label_names: {pancreas: 7}
    no_tumour: true
  - {image: abdomen-ct/kits_00000_arterial.nii.gz, patient: kits_00000, no_tumour: true}
  - {image: abdomen-ct/kits_00000_delayed.nii.gz, patient: kits_00000, no_tumour: true}
  - {image: abdomen-ct/chaos_portal.nii.gz, no_tumour: true}
  - {image: abdomen-ct/hcc_005_other_date_arterial.nii.gz, no_tumour: true, split: validation}
  - image: abdomen-ct/amos_0018.nii.gz
    labels: abdomen-ct/amos_0018_labels.nii.gz
    label_names: {pancreas: 10}
    no_tumour: true
    split: test
  - {image: whole-ct/btcv_0001.nii.gz, labels: whole-ct/btcv_0001_labels.nii.gz, label_names: &btcv {pancreas: 11, aorta: 8, portal_vein: 10}, no_tumour: true}
  - {image: whole-ct/btcv_0002.nii.gz, labels: whole-ct/btcv_0002_labels.nii.gz, label_names: *btcv, no_tumour: true, split: test}
  - {image: whole-ct/btcv_0004.nii.gz, labels: whole-ct/btcv_0004_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0005.nii.gz, labels: whole-ct/btcv_0005_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0007.nii.gz, labels: whole-ct/btcv_0007_labels.nii.gz, label_names: *btcv, no_tumour: true, split: validation}
  - {image: whole-ct/btcv_0008.nii.gz, labels: whole-ct/btcv_0008_labels.nii.gz, label_names: *btcv, no_tumour: true, split: test}
  - {image: whole-ct/btcv_0010.nii.gz, labels: whole-ct/btcv_0010_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0021.nii.gz, labels: whole-ct/btcv_0021_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0023.nii.gz, labels: whole-ct/btcv_0023_labels.nii.gz, label_names: *btcv, no_tumour: true, split: test}
  - {image: whole-ct/btcv_0024.nii.gz, labels: whole-ct/btcv_0024_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0026.nii.gz, labels: whole-ct/btcv_0026_labels.nii.gz, label_names: *btcv, no_tumour: true, split: validation}
  - {image: whole-ct/btcv_0027.nii.gz, labels: whole-ct/btcv_0027_labels.nii.gz, label_names: *btcv, no_tumour: true, split: test}
  - {image: whole-ct/btcv_0029.nii.gz, labels: whole-ct/btcv_0029_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0030.nii.gz, labels: whole-ct/btcv_0030_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0032.nii.gz, labels: whole-ct/btcv_0032_labels.nii.gz, label_names: *btcv, no_tumour: true, split: test}
  - {image: whole-ct/btcv_0033.nii.gz, labels: whole-ct/btcv_0033_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0035.nii.gz, labels: whole-ct/btcv_0035_labels.nii.gz, label_names: *btcv, no_tumour: true, split: validation}
  - {image: whole-ct/btcv_0036.nii.gz, labels: whole-ct/btcv_0036_labels.nii.gz, label_names: *btcv, no_tumour: true, split: test}
  - {image: whole-ct/btcv_0038.nii.gz, labels: whole-ct/btcv_0038_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/btcv_0039.nii.gz, labels: whole-ct/btcv_0039_labels.nii.gz, label_names: *btcv, no_tumour: true}
  - {image: whole-ct/hcc_011_arterial.nii.gz, patient: hcc_011, no_tumour: true}
  - {image: whole-ct/hcc_011_portal.nii.gz, patient: hcc_011, no_tumour: true}
  - {image: whole-ct/hcc_002_arterial.nii.gz, patient: hcc_002, no_tumour: true}
  - {image: whole-ct/hcc_006_portal.nii.gz, patient: hcc_006, no_tumour: true}
  - {image: whole-ct/hcc_015_arterial.nii.gz, patient: hcc_015, no_tumour: true}
  - {image: whole-ct/hcc_015_portal.nii.gz, patient: hcc_015, no_tumour: true}
  - {image: whole-ct/hcc_009_arterial.nii.gz, patient: hcc_009, no_tumour: true}
  - {image: whole-ct/hcc_009_portal.nii.gz, patient: hcc_009, no_tumour: true}
  - {image: whole-ct/hcc_009_later_portal.nii.gz, patient: hcc_009, no_tumour: true}
  - {image: whole-ct/hcc_007_other_date_portal.nii.gz, patient: hcc_007, no_tumour: true}
  - {image: whole-ct/hcc_048_portal.nii.gz, patient: hcc_048, no_tumour: true}
  - {image: whole-ct/adrenal_052.nii.gz, no_tumour: true}
  - {image: whole-ct/crlm_1100.nii.gz, no_tumour: true}
  - {image: whole-ct/lidc_0136.nii.gz, no_tumour: true}
  - {image: whole-ct/lits_003.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_004.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_005.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_007.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_011.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_012.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_014.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_016.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_018.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_023.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_029.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_030.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_032.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_033.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_034.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_035.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_036.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_037.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_039.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_040.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_041.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_042.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_047.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/lits_048.nii.gz, no_tumour: true, split: validation}
  - {image: whole-ct/lits_050.nii.gz, no_tumour: true, split: test}
  - {image: whole-ct/cb_037.nii.gz, has_tumour: true, split: test}
