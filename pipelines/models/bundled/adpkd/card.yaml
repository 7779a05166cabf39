format: 1
name: cysts-t2
role: adpkd
version: 3e9075ef
licence: CC BY-NC-SA 4.0
data: simulated
training: 0 labelled scans and 98 with simulated cysts; 3D, Dice, all scans; size cpu; 4500 steps;
  seed 0. The threshold is from 30 validation scans without cysts.
phases: []
sources:
- 'Every cyst was simulated: ellipsoids of 2 to 40 mm (median 4.2) with their true share of each thick
  voxel, beside simulated ducts, bowel fluid, and cysts of the liver and kidneys.'
- 'They were planted in the scans that the gland-t2 card credits: real T2 from CHAOS (Kavur et al.),
  CC BY-NC-SA 4.0 (unconfirmed), with the same split by patient, and for a quarter of the patches
  CT given T2-like contrast, mostly from PANORAMA (Alves et al. 2024), CC BY-NC 4.0.'
limits:
- It has not been scored on a real cyst. Simulated ones are easier, and the test's came from the simulator
  that it trained on.
- Test cysts were planted in the model-labelled pancreas outlines, which were drawn before any T2
  model was trained, so a part of the gland that the region model misses counts as missed cysts.
- The test scans are made from 4 healthy people, so the intervals, which treat scans as independent,
  are too narrow.
- It was scored on axial fat-saturated scans of 7.7 mm only.
- The test cases were scored more than once, and no choice rested on them.
held_out:
  planted cysts, test:
    Patients: 4
    Scans: 120
    Not assessed: 0
    Sensitivity per scan: 60 % (36 of 60; 47 to 71)
    Specificity per scan: 97 % (58 of 60; 89 to 99)
    Cysts found: 44 % (69 of 158; 36 to 51)
    Cysts under 3 mm: 4 % (1 of 23; 1 to 21)
    Cysts from 3 to under 4 mm: 31 % (14 of 45; 20 to 46)
    Cysts from 4 to under 5 mm: 50 % (18 of 36; 34 to 66)
    Cysts from 5 to under 10 mm: 65 % (32 of 49; 51 to 77)
    Cysts of 10 mm or more: 80 % (4 of 5; 38 to 96)
    False alarms per scan: 0.07
    Reported in liver, kidneys or spleen: 0
    Dice on positive scans: 0.45
  planted cysts, test, fluid 3.3 times the gland:
    Patients: 4
    Scans: 120
    Not assessed: 0
    Sensitivity per scan: 67 % (40 of 60; 54 to 77)
    Specificity per scan: 93 % (56 of 60; 84 to 97)
    Cysts found: 56 % (88 of 158; 48 to 63)
    Cysts under 3 mm: 17 % (4 of 23; 7 to 37)
    Cysts from 3 to under 4 mm: 49 % (22 of 45; 35 to 63)
    Cysts from 4 to under 5 mm: 67 % (24 of 36; 50 to 80)
    Cysts from 5 to under 10 mm: 69 % (34 of 49; 55 to 80)
    Cysts of 10 mm or more: 80 % (4 of 5; 38 to 96)
    False alarms per scan: 0.1
    Reported in liver, kidneys or spleen: 0
    Dice on positive scans: 0.54
