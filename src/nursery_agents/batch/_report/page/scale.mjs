// Time axes, with their ticks, labels and grid lines.

import { dateAt, figures, lengthOf, sum } from "./data.mjs";
import { svg } from "./dom.mjs";
import { clock, day, duration } from "./format.mjs";

const BREAK_PIXELS = 18;
const BREAKS_SHARE = 0.25;
const LABEL_PIXELS = 96;
const HOUR = 3600;
const TICK_STEPS = [0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800];
TICK_STEPS.push(...[1, 2, 3, 6, 12, 24].map((hours) => hours * HOUR));

/** A mapping between times and pixels, in which each long pause is only a narrow break. */
export class Scale {
  constructor([from, to], width, periods = figures.periods) {
    const shown = periods
      .map(([start, end]) => [Math.max(start, from), Math.min(end, to)])
      .filter(([start, end]) => start <= end);
    const breaks = shown.length - 1;
    this.width = width;
    this.breakWidth = breaks === 0 ? 0 : Math.min(BREAK_PIXELS, (width * BREAKS_SHARE) / breaks);
    this.perSecond = (width - breaks * this.breakWidth) / Math.max(sum(shown, lengthOf), 0.001);
    let left = 0;
    this.pieces = shown.map(([start, end]) => {
      const piece = { start, end, left, right: left + (end - start) * this.perSecond };
      left = piece.right + this.breakWidth;
      return piece;
    });
  }

  x(time) {
    const piece = this.pieces.findLast(({ start }) => start <= time) ?? this.pieces[0];
    const x = piece.left + (time - piece.start) * this.perSecond;
    return Math.max(piece.left, Math.min(x, piece.right));
  }

  timeAt(x) {
    const piece = this.pieces.findLast(({ left }) => left <= x) ?? this.pieces[0];
    return Math.min(piece.start + Math.max(x - piece.left, 0) / this.perSecond, piece.end);
  }

  get step() {
    const least = LABEL_PIXELS / this.perSecond;
    return TICK_STEPS.find((step) => step >= least) ?? Math.ceil(least / (24 * HOUR)) * 24 * HOUR;
  }

  /**
   * Return ticks at round times of day. The first tick of a new day names the day.
   * A piece that is too short to have a round time gets a tick at its start.
   */
  clockTicks() {
    const { step } = this;
    const ticks = [];
    let today = day(dateAt(this.pieces[0].start));
    for (const { start, end } of this.pieces) {
      const date = dateAt(start);
      const local = date.getTime() / 1000 - date.getTimezoneOffset() * 60;
      const first = start + Math.ceil(local / step) * step - local;
      for (let time = first > end ? start : first; time <= end; time += step) {
        const x = this.x(time);
        if (ticks.length && x - ticks.at(-1).x < LABEL_PIXELS - 1) continue;
        const moment = dateAt(time + 0.0004);
        const isNewDay = day(moment) !== today;
        today = day(moment);
        ticks.push({ x, label: isNewDay ? newDay(moment, step) : clock(moment, step) });
      }
    }
    return ticks;
  }

  elapsedTicks() {
    const { step, perSecond, width } = this;
    return Array.from({ length: Math.floor(width / perSecond / step) + 1 }, (_, index) => ({
      x: index * step * perSecond,
      label: index ? duration(index * step) : "0",
    }));
  }

  drawBreaks(top, height) {
    return this.pieces.slice(1).map((piece, index) => {
      const { right: x, end } = this.pieces[index];
      const title = svg("title", {}, `A pause of ${duration(piece.start - end)}`);
      return svg("rect", { class: "break", x, y: top, width: this.breakWidth, height }, title);
    });
  }

  drawLabels(ticks, y) {
    return ticks.map(({ x, label }) => {
      const anchor = x < 30 ? "start" : x > this.width - 30 ? "end" : "middle";
      return svg("text", { x, y, "text-anchor": anchor }, label);
    });
  }
}

function newDay(date, step) {
  const [weekday, ...rest] = day(date).split(" ");
  return step < 6 * HOUR ? `${weekday} ${clock(date, step)}` : rest.join(" ");
}

export const plainScale = (span, width) => new Scale(span, width, [span]);

export const drawGrid = (ticks, top, height) =>
  svg("path", { class: "grid", d: ticks.map(({ x }) => `M${x} ${top}v${height}`).join("") });
