# Orthanc and Mediastinode, with every port published on this machine's loopback only.
#   ORTHANC_PASSWORD=... docker compose --file deploy/compose.yaml up --build
name: mediastinode

services:
  orthanc:
    image: orthancteam/orthanc:24.12.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:4242:4242
      - 127.0.0.1:8042:8042
    environment:
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?choose a password for Orthanc}"}'
    volumes:
      - ./orthanc.json:/etc/orthanc/orthanc.json:ro
      - ./route.lua:/etc/orthanc/route.lua:ro
      - orthanc:/var/lib/orthanc/db

  mediastinode:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    init: true
    stop_grace_period: 90s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports:
      - 127.0.0.1:8080:8080
    environment:
      MEDIASTINODE_DICOM__HOST: 0.0.0.0
      MEDIASTINODE_DICOM__CALLERS: '[{ae_title = "ORTHANC", host = "orthanc"}]'
      MEDIASTINODE_DESTINATIONS__ORTHANC__ADDRESS: ORTHANC@orthanc:4242
      MEDIASTINODE_DESTINATIONS__ORTHANC__COMMITMENT: "true"
      MEDIASTINODE_PACS__ADDRESS: ORTHANC@orthanc:4242
      MEDIASTINODE_PACS__FETCH_PRIORS: "true"
      MEDIASTINODE_CONSOLE__HOST: 0.0.0.0
      # Docker's forwarding from this machine's loopback stands where a proxy would.
      MEDIASTINODE_CONSOLE__PROXIES: '["172.29.112.1"]'
    volumes:
      - data:/data

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.112.0/24
          gateway: 172.29.112.1

volumes:
  orthanc:
  data:
