// The readings behind the charts. They belong to this tab, so the server keeps no state and any
// of its processes can answer. A reading is [seconds, total done, waiting].

const KEEP = 3_600;
const MAX_READINGS = 300;
const STORAGE_KEY = `aioredisq ${new URL(".", location).pathname}`;

let readings = load();

function load() {
  try {
    return new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY)));
  } catch {
    return new Map();
  }
}

function save() {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...readings]));
  } catch {
    // Storage is full or forbidden, so the next page's charts start afresh.
  }
}

export function record(page) {
  let now = 0;
  for (const sample of page.querySelectorAll("data[data-series]")) {
    const reading = JSON.parse(sample.value);
    const { series } = sample.dataset;
    now = reading[0];
    let kept = (readings.get(series) ?? []).filter(([time]) => time > now - KEEP);
    const last = kept.at(-1);
    if (last && now < last[0] + 0.5) continue;
    if (last && reading[1] < last[1]) kept = []; // the queue has been wiped
    readings.set(series, thin([...kept, reading]));
  }
  for (const [series, kept] of readings) {
    if (kept.at(-1)[0] < now - KEEP) readings.delete(series);
  }
}

// Totals only rise, so dropping a reading loses detail but no documents.
function thin(kept) {
  if (kept.length <= MAX_READINGS) return kept;
  const spacing = (kept.at(-1)[0] - kept[0][0]) / (MAX_READINGS / 2);
  let previous = -Infinity;
  return kept.filter(([time], i) => {
    if (time < previous + spacing && i < kept.length - 10) return false;
    previous = time;
    return true;
  });
}

// The [seconds, value] points of "backlog", or of "rate" in documents a second.
export function points(series, measure) {
  const kept = readings.get(series) ?? [];
  if (measure === "backlog") return kept.map(([time, , waiting]) => [time, waiting]);
  if (kept.length < 2) return [];
  const smoothing = Math.max(5, (kept.at(-1)[0] - kept[0][0]) / 60);
  let from = 0;
  return kept.slice(1).map(([time, done]) => {
    while (kept[from + 1][0] <= time - smoothing) from++;
    return [time, (done - kept[from][1]) / (time - kept[from][0])];
  });
}

addEventListener("pagehide", save);
addEventListener("pageshow", (event) => event.persisted && (readings = load()));
