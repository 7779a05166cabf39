# pancreas-node's configuration. Every value here is the default, so any key may be left out.
# The environment overrides this file: PANCREAS_NODE__PORT=104 sets node.port.
# docs/reference.md describes every key.

# Received images, results and the log. A relative path starts at this file's folder.
# With SQLite, keep it on a local disk. For a shared one, see docs/administrator/workers.md.
data_dir: ./data

# null keeps the log in data_dir, in SQLite. Or postgresql+psycopg://USER:PASSWORD@HOST/NAME
database_url: null

node:
  ae_title: PANCREAS
  host: 127.0.0.1       # 0.0.0.0 to take images from other machines; that needs peers
  port: 11112
  quiet_seconds: 30     # a study is complete when no image of it has come for this long
  max_associations: 64  # further ones wait 5 s; an idle one is aborted to make room
  idle_seconds: 300     # an association that is idle for this long is closed
  tls_port: null        # also listen here with TLS, as on 2762; that needs the `tls` section
  min_free_gb: 2        # with less free on the disk, images are refused so that the PACS retries

# PEM files for DICOM TLS, for node.tls_port and for peers with tls: true.
tls:
  certificate: null     # the node's own
  private_key: null     # with no passphrase
  trusted: null         # the authorities that issued the peers' certificates

# With no peers, any program on this machine may send, and results stay in data_dir.
# With peers, only they may send, each from its own AE title and address.
peers:
#  - name: pacs
#    ae_title: PACS
#    host: 127.0.0.1
#    port: 4242           # may be left out for a peer that gets no results
#    send_results: true   # false: this peer never gets results
#    results_to: []       # peers that get the results of this one's studies, in its place
#    retrieve: null       # move or get: fetch earlier studies from it, and allow `fetch`
#    keeps_images: null   # whether retention may count on its copy; null: if it takes results or queries
#    # These are explained in docs/administrator/peers.md.
#    tls: false               # true: it is called over TLS, and must call node.tls_port
#    objects: [seg, sr, key_image]
#    compress: false          # true: results go deflated, which few viewers can open
#    send_rejections: false   # true: it gets rejection notes for misfiled or replaced results
#    may_reject: true         # false: its own rejection notes are refused
#    wait_for_reading: false  # true: it gets nothing until a radiologist has signed the case
#    send_routine: false      # true: routine cases, which nobody signs, do not wait
#    commitment: false        # true: results count as delivered only once it has committed them
#    commitment_hours: 24     # how long to wait for that
#    timeout_seconds: 120     # how long to wait for one response
#    dicomweb: null           # results go by STOW-RS: {url: https://vna.example.org/dicom-web}

# HL7 messages to the RIS; see docs/administrator/peers.md.
hl7:
#  host: ris.example.org
#  port: 2575
#  tls: false             # true uses whichever files the `tls` section names
#  from_peers: []         # whose studies are announced; needed if several peers send
#  events: [preliminary, signed, correction, withdrawal]
#  sending_facility: ''   # MSH-4 to MSH-6, if the RIS asks for them
#  receiving_application: ''
#  receiving_facility: ''
#  timeout_seconds: 30    # how long to wait for an acknowledgement

# Which stack of slices each pipeline takes; see docs/administrator/routing.md.
# A list given here replaces the default list of that name.
routing:
  ct:                   # picks the CT for the three pipelines below
    enabled: true
    modality: CT
    min_age_years: 18   # the bundled models know only adults
    require:            # all must hold
      - {tag: SliceCount, at_least: 10}
      - {tag: SliceStepMm, at_most: 7.5}
    exclude:            # none may hold
      - {tag: ImageType, matches: '\b(LOCALIZER|MIP|MINIP|MAXIMUM|MINIMUM)\b'}
      - {tag: RescaleType, matches: '^(?!HU|US$|Houns)'}   # iodine maps and the like
    prefer:             # each outweighs all later ones
      - {tag: Plane, one_of: [axial]}
      - {tag: SeriesDescription, matches: 'portal|venous|\bpvp?\b'}
      - {tag: ContrastBolusAgent, present: true}
      - {tag: MissingSlices, at_most: 0}
      - {tag: SliceStepMm, at_most: 3.1}
  subregion: {enabled: true}  # head, body and tail
  pdac: {enabled: true}       # solid lesions
  pcn: {enabled: true}        # cysts on CT
  adpkd:                # cysts on T2 MR; it takes the axial and the coronal series
    enabled: true
    modality: MR
    min_age_years: 18
    require:
      - {tag: MRContrast, one_of: [T2]}
      - {tag: Plane, one_of: [axial, coronal]}
      - {tag: SliceCount, at_least: 8}
      - {tag: SliceStepMm, at_least: 2.5, at_most: 12}
    exclude: []
    prefer:
      - {tag: Plane, one_of: [axial]}
      - {tag: MissingSlices, at_most: 0}
      - {tag: FatSaturated, one_of: ['yes']}
    marked_by:          # any one of these marks the patient as having ADPKD
      - {tag: StudyDescription, matches: ADPKD}
    only_marked: false  # true leaves other MR studies alone

analysis:
  device: auto          # auto, cpu, cuda or cuda:N
  half_precision: true  # float16 on a GPU, bfloat16 on a processor that has it; false: float32
  operating_point: balanced  # or sensitive or specific, for lesions on CT
  timeout_seconds: 900  # for one study; then the inference process is restarted
  on_serve: true        # false leaves all analysis to workers
  takeover_seconds: 60  # a worker without a heartbeat for this long loses its study
  stop_seconds: 20      # after SIGTERM, how long work under way may take to finish

results:
  send_not_assessed: false   # true also sends a report that says why a study was not assessed
  omit_empty_frames: false   # true makes the SEG smaller, but misplaces it in older viewers
  retry_days: 7              # unsent results then count as undelivered, and are still retried

# A patient's earlier studies; see docs/radiologist/growth.md.
priors:
  most_studies: 3             # fetched or analysed for one study with a lesion
  oldest_years: 10            # before that study
  revise_days: 30             # for how long a prior that comes late revises a report
  echo_minutes: 60            # a study that comes this long after a failed fetch of it is reported as usual
  file_older_than_days: null  # for migrations: older studies get no results and no case

# Who reads a case; see docs/radiologist/triage.md.
triage:
  trust_unvalidated: false  # true: unvalidated cyst classes go to the PACS, and one reader may close them
  organisation: Radiology   # signed reports name it

# text or json: the form of what `serve` and `worker` write to standard error.
log_format: text

# In days; see docs/administrator/retention.md. null keeps for ever, but is not allowed for jobs_days.
# Nothing undelivered, unread, failed or held is ever deleted.
retention:
  images_days: 30         # only of studies from a peer that keeps images
  results_days: null      # the SEG, SR and key image files
  log_days: null          # findings, readings, events and the audit trail; needs both of the above
  jobs_days: 7            # finished jobs and requests to a PACS

# A banner on the pages, a gauge in /metrics, and a webhook.
alerts:
  urgent_hours: 4         # an urgent case is overdue after this
  delivery_minutes: 30    # results that are still unsent are stuck after this
  queue_minutes: 60       # a study that is still not analysed is late after this
  failure_hours: 72       # a failure raises its alert for this long, unless it is corrected
  low_disk_gb: null       # warn this far above node.min_free_gb; null is 5% of the disk, at least 10
  webhook_url: null       # gets JSON with counts alone; or set PANCREAS_ALERTS__WEBHOOK_URL

# The pages and the API; see docs/administrator/accounts.md.
web:
  host: 127.0.0.1     # any other needs a certificate or a proxy
  port: 8080
  url: null           # where users find it, such as https://pancreas.example.org
  certificate: null   # PEM files, for HTTPS
  private_key: null
  proxies: []         # addresses of HTTPS proxies; needs url
  idle_minutes: 30
  session_hours: 12
  viewer_url: null    # such as https://pacs.example.org/viewer?study={study_uid}

# Signing in with the hospital's accounts, by OpenID Connect; see docs/administrator/accounts.md.
oidc:
#  issuer: https://login.example.org/realms/hospital
#  client_id: pancreas-node
#  client_secret_file: oidc-secret
#  roles: {radiologist: [radiology], senior: [radiology-seniors], administrator: [pacs-admins]}
#  groups_claim: groups   # or a nested one, such as realm_access.roles
#  scopes: profile email  # some providers also need groups
#  prompt_login: true     # with false, the provider's session signs its user in again unasked
#  trusted: null          # a PEM file of authorities, in place of the system's
