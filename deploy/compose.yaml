# The node with PostgreSQL, and Orthanc as its PACS. See docs/administrator/deploying.md.
name: pancreas-node

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in deploy/.env}
  volumes:
    - node:/var/lib/pancreas-node
    - ./compose-config.yaml:/etc/pancreas-node/config.yaml:ro

services:
  # The pages are never served unencrypted, so the first start makes a certificate for localhost.
  certificate:
    <<: *node
    restart: "no"
    network_mode: none
    working_dir: /var/lib/pancreas-node
    entrypoint: [sh, -c]
    command:
      - >-
        umask 077; test -s web.crt || openssl req -x509 -newkey rsa:3072 -noenc -days 825
        -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout web.key -out web.crt

  node:
    <<: *node
    ports: ["127.0.0.1:8080:8080"]
    networks: [dicom, database]
    depends_on:
      certificate: {condition: service_completed_successfully}
      postgres: {condition: service_started}

  worker:
    <<: *node
    profiles: [gpu]
    build: {context: .., dockerfile: deploy/Dockerfile, args: {TORCH: cuda}}
    command: [worker, --name, gpu, --device, cuda]
    networks: [database]
    depends_on: [node]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: pancreas
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]

  orthanc:
    image: orthancteam/orthanc:25.12.3
    restart: unless-stopped
    environment:
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD in deploy/.env}"}'
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    volumes:
      - orthanc:/var/lib/orthanc/db
      - ./compose-orthanc.json:/etc/orthanc/pancreas.json:ro
      - ./orthanc-forward.lua:/etc/orthanc/orthanc-forward.lua:ro
    networks: [dicom]

networks:
  dicom:
  database: {internal: true}

volumes:
  node:
  postgres:
  orthanc:
