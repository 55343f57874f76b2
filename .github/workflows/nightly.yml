# Runs a suite each night on IREE's newest pre-release, and publishes the report. See docs/nightly.md.
# Before the first run, set the source of the repository's Pages to "GitHub Actions".
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      iree:
        description: A version, latest, or latest-pre
        default: latest-pre
      accept:
        description: Make this run the baseline
        type: boolean
        default: false

permissions:
  contents: read

# Two runs at once would each save a history that lacks the other.
concurrency:
  group: nightly

env:
  SUITE: smoke
  # Hosted runners differ from night to night, so the series is named, and the code is for a CPU that all of them are.
  MACHINE: github-hosted
  TARGET: cpu:x86-64-v3
  HF_HUB_DISABLE_TELEMETRY: "1"

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    outputs:
      reported: ${{ steps.report.outcome == 'success' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          echo "SHARKBENCH_HISTORY=$RUNNER_TEMP/history" >> "$GITHUB_ENV"
          echo "SHARKBENCH_CACHE=$RUNNER_TEMP/cache" >> "$GITHUB_ENV"
          pip install --no-cache-dir --constraint tools/constraints.txt --editable '.[timm]'
      - name: Restore the history
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/history
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - name: Restore Programs and Goldens
        id: programs
        uses: actions/cache/restore@v4
        with:
          path: &programs |
            ${{ runner.temp }}/cache/entries/config
            ${{ runner.temp }}/cache/entries/inspection
            ${{ runner.temp }}/cache/entries/golden
            ${{ runner.temp }}/cache/entries/program
          key: programs-${{ env.SUITE }}-${{ hashFiles('sharkbench/**/*.py', 'tank/*.toml', 'tools/constraints.txt') }}
      - name: Run
        timeout-minutes: 320
        env:
          IREE: ${{ inputs.iree || 'latest-pre' }}
          ACCEPT: ${{ inputs.accept && '--accept' || '' }}
        run: >
          sharkbench nightly --suite "$SUITE" --iree "$IREE" --target "$TARGET" --machine "$MACHINE" --jobs 2 --triage
          --resume ${ACCEPT:+"$ACCEPT"} --markdown "$GITHUB_STEP_SUMMARY"
      - name: Save the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/history
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Save Programs and Goldens
        if: ${{ !cancelled() && steps.programs.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v4
        with:
          path: *programs
          key: ${{ steps.programs.outputs.cache-primary-key }}
      - name: Report
        id: report
        if: ${{ !cancelled() }}
        run: |
          sharkbench report -o site
          sharkbench history export history.zip
      # GitHub may evict a cache. This copy brings the history back, with `sharkbench history import`.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        with:
          name: history-${{ github.run_attempt }}
          path: history.zip
      - uses: actions/upload-pages-artifact@v4
        if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        with:
          path: site

  publish:
    needs: run
    # A red night is the one that people need to read.
    if: ${{ !cancelled() && needs.run.outputs.reported == 'true' }}
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
