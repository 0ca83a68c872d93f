# A job for .gitlab-ci.yml. It judges the image that an earlier stage pushed.
imglint:
  stage: test
  image:
    name: $CI_REGISTRY/tools/imglint:latest # built from imglint's Containerfile
    entrypoint: [""]
  variables:
    IMGLINT_CACHE_DIR: $CI_PROJECT_DIR/.imglint-cache
  cache:
    key: imglint-index
    paths: [.imglint-cache]
    when: always
  before_script:
    - |
      export DOCKER_AUTH_CONFIG="{\"auths\": {\"$CI_REGISTRY\": {\"username\": \"$CI_REGISTRY_USER\", \"password\": \"$CI_REGISTRY_PASSWORD\"}}}"
  script:
    - >-
      imglint "$CI_REGISTRY_IMAGE:$CI_COMMIT_SHORT_SHA" --target aws-efa --dockerfile Dockerfile
      --format junit=imglint.xml --format html=imglint.html
  after_script:
    - imglint cache prune --max-size 2000
  artifacts:
    when: always
    expose_as: imglint report
    paths: [imglint.html]
    reports:
      junit: imglint.xml
