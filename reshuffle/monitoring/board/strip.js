// Draws a strip: a grid of label codes that is read down each column, then left to right.

export const EMPTY = -1;
export const UNLABELLED = -2;
const GREY = "#969696";

/** Returns the strip that the server packed, which covers the slots from `start` up to `stop`. */
export function unpack({ depth, width, codes: packed }, start, stop) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const codes = Int32Array.from(width === 1 ? bytes : new Uint16Array(bytes.buffer), (n) => n + UNLABELLED);
  const length = Math.max(stop - start, codes.length);
  return { depth, codes, columns: codes.length / depth, start, length, sampled: codes.length < length };
}

/** Returns the place in `strip.codes` of the cell over `slot`, `down` of the way from the top, or -1. */
export function cellAt(strip, slot, down) {
  const column = Math.floor(((slot - strip.start) / strip.length) * strip.columns);
  const row = Math.max(0, Math.min(Math.floor(down * strip.depth), strip.depth - 1));
  return column >= 0 && column < strip.columns ? column * strip.depth + row : -1;
}

export const colourOf = (code, colours) => colours[code] ?? GREY;

/**
 * Draws the part of `strip` between the slots `from` and `to`. Only the label `picked`, if any, is solid: by the
 * strip's cells or, where those are a sample, by its marks.
 */
export function draw(canvas, strip, { from, to, colours, picked, batchSize, labelOf }) {
  const scale = devicePixelRatio;
  const width = (canvas.width = Math.round(canvas.clientWidth * scale));
  const height = (canvas.height = Math.round(canvas.clientHeight * scale));
  const pen = canvas.getContext("2d");
  const xOf = (slot) => Math.round(((slot - from) / (to - from)) * width);
  const slotsPerColumn = strip.length / strip.columns;
  const cellWidth = (width / (to - from)) * slotsPerColumn;
  const single = slotsPerColumn === 1;
  const ink = getComputedStyle(canvas).color;
  pen.font = `${11 * scale}px system-ui, Japanese, sans-serif`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";

  for (let column = 0; column < strip.columns; column++) {
    const left = xOf(strip.start + column * slotsPerColumn);
    const right = xOf(strip.start + (column + 1) * slotsPerColumn) - (single && cellWidth > 8 * scale ? 1 : 0);
    if (right < 0 || left > width) continue;
    for (let row = 0; row < strip.depth; row++) {
      const code = strip.codes[column * strip.depth + row];
      if (code === EMPTY) continue;
      const [top, bottom] = [row, row + 1].map((edge) => Math.round((edge * height) / strip.depth));
      const solid = picked === code && !strip.sampled;
      pen.globalAlpha = picked === null || solid ? 1 : 0.08;
      pen.fillStyle = solid ? ink : colourOf(code, colours);
      pen.fillRect(left, top, right - left, bottom - top);
      if (single && cellWidth > 13 * scale) write(pen, labelOf(column), left, right, height, pen.fillStyle);
    }
  }

  const marks = (strip.sampled && strip.marks) || [];
  const most = Math.max(...marks.map((mark) => mark.count));
  Object.assign(pen, { globalAlpha: 1, fillStyle: ink });
  for (const { position, count } of marks) {
    const tall = Math.ceil(height * Math.max(count / most, 0.25));
    pen.fillRect(Math.min(xOf(position), width - 2 * scale), height - tall, 2 * scale, tall);
  }

  // A gap parts the batches, once they are wide enough to tell apart.
  if (single && batchSize > 1 && cellWidth * batchSize > 12 * scale) {
    for (let slot = Math.ceil(Math.max(from, 1) / batchSize) * batchSize; slot < to; slot += batchSize) {
      pen.clearRect(xOf(slot) - 2 * scale, 0, 4 * scale, height);
    }
  }
}

/** Writes `label` whole, or cut and ending in an ellipsis, or not at all. */
function write(pen, label, left, right, height, background) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(background.slice(at, at + 2), 16));
  const characters = [...label].slice(0, 200);
  let text = label;
  while (pen.measureText(text).width > right - left - 4) {
    characters.pop();
    if (!characters.length) return;
    text = `${characters.join("")}…`;
  }
  pen.fillStyle = 0.3 * red + 0.59 * green + 0.11 * blue > 125 ? "#000" : "#fff";
  pen.fillText(text, (left + right) / 2, height / 2 + 1);
}
