# A site's configuration, as release 5662762 ran with it.
data_dir: ./data
database_url: null
log_format: text

node:
  ae_title: PANCREAS
  host: 127.0.0.1
  port: 11112
  quiet_seconds: 1.5
  max_associations: 16
  idle_seconds: 200
  tls_port: null
  min_free_gb: 0.5

tls: {certificate: null, private_key: null, trusted: null}

peers:
  - name: pacs
    ae_title: ORTHANC
    host: 127.0.0.1
    port: 4242
    send_results: true
    retrieve: move
    keeps_images: true
    tls: false
    objects: [seg, sr, key_image]
    wait_for_reading: false
    send_routine: false
    commitment: false
    commitment_hours: 12
    timeout_seconds: 90
  - name: scanner
    ae_title: CT_1
    host: 127.0.0.1
    send_results: false
    results_to: [pacs]

routing:
  subregion:
    enabled: true
    modality: CT
    require:
      - {tag: SliceCount, at_least: 12}
      - {tag: StudyDescription, matches: volumetry}
    exclude:
      - {tag: ImageType, matches: '\b(LOCALIZER|MIP)\b'}
    prefer:
      - {tag: Plane, one_of: [axial]}
  pdac:
    enabled: true
    modality: CT
    require:
      - {tag: SliceCount, at_least: 15}
      - {tag: SliceStepMm, at_most: 5}
    exclude:
      - {tag: '(0018,1210)', one_of: [B70f, LUNG]}
    prefer:
      - {tag: SeriesDescription, matches: portal|venous}
      - {tag: ContrastBolusAgent, present: true}
  pcn:
    enabled: true
    modality: CT
    require:
      - {tag: SliceCount, at_least: 20}
      - {tag: SliceStepMm, at_most: 4}
    exclude:
      - {tag: CallingAETitle, one_of: [RESEARCH]}
    prefer:
      - {tag: MissingSlices, at_most: 0}
  adpkd:
    enabled: false
    marked_by:
      - {tag: StudyDescription, matches: ADPKD|polycystic}
    only_marked: true

analysis:
  device: cpu
  half_precision: false
  timeout_seconds: 600
  on_serve: true
  takeover_seconds: 45
  stop_seconds: 10

results: {send_not_assessed: true, omit_empty_frames: true, retry_days: 14}

priors:
  most_studies: 2
  oldest_years: 8
  revise_days: 21
  echo_minutes: 45
  file_older_than_days: null

triage: {trust_unvalidated: false, organisation: Example Radiology}

# Nothing may expire, however many years from now this data is opened.
retention: {images_days: null, results_days: null, log_days: null, jobs_days: 3650}

alerts:
  urgent_hours: 2
  delivery_minutes: 20
  queue_minutes: 40
  failure_hours: 48
  low_disk_gb: 1
  webhook_url: null

web:
  host: 127.0.0.1
  port: 8080
  url: null
  certificate: null
  private_key: null
  proxies: []
  idle_minutes: 20
  session_hours: 8
  viewer_url: https://pacs.example.org/viewer?study={study_uid}
