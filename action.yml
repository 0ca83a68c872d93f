name: imglint
description: Tells whether a GPU container image imports, runs on a GPU and uses the fabric, and fails the job on a fault
inputs:
  image:
    description: The images to judge, separated by blanks. docker-daemon:NAME reads one that was just built
    required: true
  target:
    description: Where they will run, such as aws-efa,h100. Blanks separate several places
    default: ""
  dockerfile:
    description: The Dockerfile that built them, for annotations at its lines
    default: ""
  fail-on:
    description: error, warning, note or never. The default is the config file's, or error
    default: ""
  args:
    description: Further options, one word to a line
    default: ""
  cache:
    description: >-
      Whether to keep the layer indexes between runs: true, false or auto. They hold the images' scripts and config
      files, and whoever can open a pull request can read a cache. So auto keeps them only in a private repository
    default: auto
outputs:
  reports:
    description: The folder with imglint.sarif, imglint.json and imglint.html
    value: ${{ steps.setup.outputs.reports }}
runs:
  using: composite
  steps:
    - id: setup
      shell: bash
      env:
        CACHE: ${{ inputs.cache }}
        IS_PRIVATE: ${{ github.event.repository.private }}
      run: '"$GITHUB_ACTION_PATH/deploy/ci/action.sh" setup'
    - id: binary
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/imglint/bin
        key: imglint-binary-${{ runner.os }}-${{ runner.arch }}-${{ steps.setup.outputs.source }}
    - if: steps.binary.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/ci/action.sh" install'
    - if: steps.binary.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/imglint/bin
        key: ${{ steps.binary.outputs.cache-primary-key }}
    - if: steps.setup.outputs.keeps-index == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/imglint/cache
        key: imglint-index-${{ github.job }}-
        restore-keys: imglint-index-
    - id: lint
      shell: bash
      env:
        IMAGE: ${{ inputs.image }}
        TARGET: ${{ inputs.target }}
        DOCKERFILE: ${{ inputs.dockerfile }}
        FAIL_ON: ${{ inputs.fail-on }}
        ARGS: ${{ inputs.args }}
      run: '"$GITHUB_ACTION_PATH/deploy/ci/action.sh" lint'
    # A run with findings has read the layers too, so its index is saved as well.
    - if: always() && steps.setup.outputs.keeps-index == 'true' && steps.lint.outputs.index != ''
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/imglint/cache
        key: imglint-index-${{ github.job }}-${{ steps.lint.outputs.index }}
