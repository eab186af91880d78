// The sections for results of cost_analysis.

const BOUNDS = ["compute", "memory", "overhead"];
const MOST_TYPE_BARS = 10;

function boundHue(bound) {
  return Math.max(0, BOUNDS.indexOf(bound));
}

function boundsLegend() {
  return legend(BOUNDS.map((bound) => `bound by ${bound}`));
}

function totalTime(ops) {
  return sum(ops.map((op) => op.time));
}

// Ops that do no arithmetic have no place on the roofline, but they have here.
function timeByTypePart(ops, measured) {
  const rows = distinct(ops.map((op) => op.type)).map((type) => {
    const own = ops.filter((op) => op.type === type);
    const remark = own.some((op) => op.flops) ? "" : ", no arithmetic";
    return {
      name: `${type} (${own.length}${remark})`,
      time: totalTime(own),
      words: showMicros(totalTime(own)),
      pieces: BOUNDS.map((bound) => ({
        amount: totalTime(own.filter((op) => op.bound === bound)),
        hue: boundHue(bound),
      })),
    };
  });
  rows.sort((a, b) => b.time - a.time);
  let howToRead = measured
    ? "Measured in traced runs, where ops may overlap."
    : "Predicted.";
  if (rows.length > MOST_TYPE_BARS) {
    howToRead += ` These are the slowest ${MOST_TYPE_BARS} of ${rows.length} types.`;
  }
  return part(
    "Time by type of op",
    howToRead,
    barChart(rows.slice(0, MOST_TYPE_BARS)),
    boundsLegend(),
  );
}

function costSection({ ops, roofline, measured, memory }) {
  const timed = ops.filter((op) => op.time);
  return [
    timed.length > 0 && timeByTypePart(timed, measured),
    rooflinePart(timed, roofline, measured),
    memoryParts(memory),
  ];
}

// For a device that is known by its data sheet.

function leastTimePart({ basis, computeMs, memoryMs, opByOpMs, stepMs }) {
  const times = {
    "The arithmetic alone": computeMs,
    "Moving the bytes alone": memoryMs,
    "With no ops fused": opByOpMs,
    "Your measured step": stepMs,
  };
  const howToRead = "No run can be faster than the longer of the first two.";
  return part(
    "The least time",
    howToRead,
    timeBars(times),
    note(basis.join(" ")),
  );
}

function capacityPart({ name, memory_bytes }, byKind) {
  const pieces = piecesOf(byKind, kindHue);
  const rows = [
    {
      name: "Its tensors",
      words: showBytes(sum(Object.values(byKind))),
      pieces,
    },
    {
      name,
      words: showBytes(memory_bytes),
      pieces: [{ amount: memory_bytes, hue: OTHER_HUE }],
    },
  ];
  const howToRead = "A runtime and scratch space need more than the tensors.";
  return part("Whether it fits", howToRead, barChart(rows));
}

function boundsSection(data) {
  return [
    leastTimePart(data),
    capacityPart(data.device, data.memory.byKind),
    memoryParts(data.memory),
  ];
}
