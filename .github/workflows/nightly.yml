# Runs a suite each night on IREE's newest pre-release, and publishes the report. See docs/nightly.md.
# Before the first run, set the source of the repository's Pages to "GitHub Actions".
# Start the first run by hand, with first_run.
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
      first_run:
        description: Begin a new history, if none can be restored
        type: boolean
        default: false
      backup:
        description: The id of a workflow run whose backup of the history is imported
        default: ""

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
    permissions:
      contents: read
      actions: read
    outputs:
      reported: ${{ steps.site.outcome == 'success' }}
      # Publishing may be run again alone, in a later attempt than the one that made the site.
      site: github-pages-${{ github.run_attempt }}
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
        id: restored
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/history
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - name: Download the backup
        if: ${{ inputs.backup }}
        uses: actions/download-artifact@v4
        with:
          pattern: history-*
          path: ${{ runner.temp }}/backup
          run-id: ${{ inputs.backup }}
          github-token: ${{ github.token }}
      # The cache's action goes on after any failure. An empty history would be saved as the newest.
      - name: Require a history
        id: history
        env:
          RESTORED: ${{ steps.restored.outputs.cache-matched-key }}
          BACKUP: ${{ inputs.backup }}
          FIRST_RUN: ${{ inputs.first_run }}
        run: |
          if [ -n "$BACKUP" ]; then
            mapfile -t files < <(find "$RUNNER_TEMP/backup" -name history.zip)
            sharkbench history import "${files[@]}" --with-artifacts
          elif [ -z "$RESTORED" ] && [ "$FIRST_RUN" != true ]; then
            echo "::error::No history was restored. Run this again, or start it by hand with backup or first_run."
            exit 1
          fi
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
        if: ${{ always() && steps.history.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/history
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Save Programs and Goldens
        if: ${{ !cancelled() && steps.programs.outcome == 'success' && steps.programs.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v4
        with:
          path: *programs
          key: ${{ steps.programs.outputs.cache-primary-key }}
      - name: Report
        id: report
        if: ${{ !cancelled() && steps.history.outcome == 'success' }}
        run: |
          sharkbench report -o site
          sharkbench history export history.zip --with-artifacts
      # GitHub may evict a cache. This copy brings the history and its baselines back, with the input `backup`.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        with:
          name: history-${{ github.run_attempt }}
          path: history.zip
      - id: site
        uses: actions/upload-pages-artifact@v4
        if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        with:
          name: github-pages-${{ github.run_attempt }}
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
        with:
          artifact_name: ${{ needs.run.outputs.site }}
