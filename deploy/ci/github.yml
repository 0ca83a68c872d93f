# Copy this to .github/workflows/. Replace OWNER with the account that holds your copy of imglint.
name: GPU image
on: [push, pull_request]
permissions:
  actions: read # upload-sarif needs it in a private repository
  contents: read
  security-events: write
jobs:
  imglint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag training:ci .
      - id: imglint
        uses: OWNER/imglint@main
        with:
          image: docker-daemon:training:ci
          target: aws-efa
          dockerfile: Dockerfile
      - if: always() && steps.imglint.outputs.reports != ''
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.imglint.outputs.reports }}/imglint.sarif
      - if: always() && steps.imglint.outputs.reports != ''
        uses: actions/upload-artifact@v4
        with:
          name: imglint
          path: ${{ steps.imglint.outputs.reports }}
