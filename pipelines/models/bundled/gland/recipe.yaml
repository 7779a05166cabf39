name: gland-ct
licence: CC BY-NC-SA 4.0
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
