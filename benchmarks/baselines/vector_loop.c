/* The standard workload as a loop that the compiler vectorises across fights, written for speed.
 *
 * A tile of fights stays in the first-level cache for all its steps. The step has no branches, its
 * sines are polynomials and are kept from one step to the next, and only the fights that end are
 * reset. vector_loop.py compiles it. */

#include <math.h>
#include <stdint.h>

#define TILE 64
#define PI 3.14159265f
#define GRAVITY 9.81f
#define TIME_STEP 0.25f
#define INLINE static inline __attribute__((always_inline))

enum { X, Y, Z, SPEED, HEADING, PITCH, SIN_HEADING, COS_HEADING, SIN_PITCH, COS_PITCH, FIELDS };
enum { DISTANCE, ATA, ASPECT, FORWARD, SIDEWAYS, UPWARD, MEASURES };

typedef float Row[TILE];
typedef struct {
    Row own[FIELDS], opponent[FIELDS], seen[MEASURES], height, total, obs[17];
    int32_t own_lock[TILE], opponent_lock[TILE], steps[TILE], outcome[TILE];
    uint32_t generator[TILE];
} Tile;
typedef struct { float forward, sideways, upward; } Vector;

INLINE float clip(float value, float low, float high) { return fminf(fmaxf(value, low), high); }
INLINE float wrap(float angle) { return angle - 2 * PI * floorf(angle / (2 * PI) + 0.5f); }

INLINE float uniform(uint32_t *generator, float low, float high) {
    uint32_t word = *generator;
    word ^= word << 13, word ^= word >> 17, word ^= word << 5;
    *generator = word;
    return low + (high - low) * 0x1p-24f * (int32_t)(word >> 8);
}

/* Taylor's series, for an angle in [-π/2, π/2]. */
INLINE float sine(float a) {
    float s = a * a;
    return a * (1 + s * (-1 / 6.f + s * (1 / 120.f + s * (-1 / 5040.f + s * (1 / 362880.f - s / 39916800.f)))));
}

/* Abramowitz and Stegun, 4.4.46. */
INLINE float arccos(float value) {
    float x = fminf(fabsf(value), 1), p = -0.0012624911f;
    p = p * x + 0.0066700901f, p = p * x - 0.0170881256f, p = p * x + 0.0308918810f;
    p = p * x - 0.0501743046f, p = p * x + 0.0889789874f, p = p * x - 0.2145988016f;
    float angle = sqrtf(1 - x) * (p * x + 1.5707963050f);
    return value < 0 ? PI - angle : angle;
}

INLINE void set_angle(Row *aircraft, int i, int field, int sine_field, float angle) {
    float from_right_angle = PI / 2 - fabsf(angle);
    aircraft[field][i] = angle;
    aircraft[sine_field][i] = copysignf(sine(PI / 2 - fabsf(from_right_angle)), angle);
    aircraft[sine_field + 1][i] = sine(from_right_angle);
}

INLINE Vector into_frame(Row *a, int i, float east, float north, float up) {
    float ahead = east * a[SIN_HEADING][i] + north * a[COS_HEADING][i];
    return (Vector){ahead * a[COS_PITCH][i] + up * a[SIN_PITCH][i],
                    east * a[COS_HEADING][i] - north * a[SIN_HEADING][i],
                    up * a[COS_PITCH][i] - ahead * a[SIN_PITCH][i]};
}

INLINE void measure(Tile *t, int i) {
    float east = t->opponent[X][i] - t->own[X][i], north = t->opponent[Y][i] - t->own[Y][i];
    float up = t->opponent[Z][i] - t->own[Z][i];
    float distance = sqrtf(east * east + north * north + up * up);
    Vector sight = into_frame(t->own, i, east, north, up);
    t->seen[DISTANCE][i] = distance;
    t->seen[ATA][i] = arccos(sight.forward / distance);
    t->seen[ASPECT][i] = arccos(into_frame(t->opponent, i, east, north, up).forward / distance);
    t->seen[FORWARD][i] = sight.forward, t->seen[SIDEWAYS][i] = sight.sideways;
    t->seen[UPWARD][i] = sight.upward;
}

INLINE Vector expert(Tile *t, int i) {
    float speed = t->own[SPEED][i], sin_pitch = t->own[SIN_PITCH][i], cos_pitch = t->own[COS_PITCH][i];
    float ata = t->seen[ATA][i], sideways = t->seen[SIDEWAYS][i], upward = t->seen[UPWARD][i];
    float in_trail = t->opponent[SPEED][i] + 0.15f * (t->seen[DISTANCE][i] - 600);
    float pull = fminf(8, ata * speed / (GRAVITY * 0.75f));
    pull /= sqrtf(sideways * sideways + upward * upward) + 1e-9f;
    int too_low = t->own[Z][i] + 6 * speed * sin_pitch < 1300;
    return (Vector){((ata > 1 ? 190 : in_trail) - speed) * 0.1f + sin_pitch,
                    too_low ? 0 : pull * sideways,
                    too_low ? copysignf(8, cos_pitch) : pull * upward + cos_pitch};
}

INLINE Vector circle(Tile *t, int i) {
    Row *a = t->opponent;
    float climb = clip((t->height[i] - a[Z][i]) * 0.25f, -50, 50) - a[SPEED][i] * a[SIN_PITCH][i];
    float upright = copysignf(1, a[COS_PITCH][i]);
    return (Vector){a[SIN_PITCH][i], upright * sqrtf(8), a[COS_PITCH][i] + upright * climb / GRAVITY};
}

INLINE void fly(Row *a, int i, Vector load, Row *deviation) {
    float speed = a[SPEED][i], sin_pitch = a[SIN_PITCH][i], cos_pitch = a[COS_PITCH][i];
    float path = TIME_STEP * speed, pull = TIME_STEP * GRAVITY;
    float shrink = 8 / fmaxf(sqrtf(load.sideways * load.sideways + load.upward * load.upward), 8);
    float floored = copysignf(fmaxf(fabsf(cos_pitch), 0.05f), cos_pitch);
    a[X][i] += path * cos_pitch * a[SIN_HEADING][i] + deviation[X][i];
    a[Y][i] += path * cos_pitch * a[COS_HEADING][i] + deviation[Y][i];
    a[Z][i] += path * sin_pitch + deviation[Z][i];
    speed += pull * (clip(load.forward, -1, 2) - sin_pitch) + deviation[SPEED][i];
    float turn = pull * shrink * load.sideways / (a[SPEED][i] * floored) + deviation[HEADING][i];
    float rise = pull * (shrink * load.upward - cos_pitch) / a[SPEED][i] + deviation[PITCH][i];
    a[SPEED][i] = clip(speed, 180, 400);
    set_angle(a, i, HEADING, SIN_HEADING, wrap(a[HEADING][i] + turn));
    set_angle(a, i, PITCH, SIN_PITCH, wrap(a[PITCH][i] + rise));
}

INLINE float potential(Tile *t, int i) {
    return -30 / PI * (t->seen[ATA][i] + 0.5f * t->seen[ASPECT][i])
           - fminf(fabsf(t->seen[DISTANCE][i] - 500) * 0.01f, 60)
           + 2 * (t->own_lock[i] - t->opponent_lock[i]);
}

INLINE void observe(Tile *t, int i) {
    Row *obs = t->obs, *own = t->own, *other = t->opponent;
    float distance = t->seen[DISTANCE][i], per_metre = 1 / fmaxf(distance, 1);
    Vector course = into_frame(own, i, other[COS_PITCH][i] * other[SIN_HEADING][i],
                               other[COS_PITCH][i] * other[COS_HEADING][i], other[SIN_PITCH][i]);
    obs[0][i] = t->seen[FORWARD][i] * per_metre, obs[1][i] = t->seen[SIDEWAYS][i] * per_metre;
    obs[2][i] = t->seen[UPWARD][i] * per_metre, obs[3][i] = 2 * (distance - 1500) / (distance + 1500);
    obs[4][i] = t->seen[ATA][i] * 2 / PI - 1, obs[5][i] = t->seen[ASPECT][i] * 2 / PI - 1;
    obs[6][i] = course.forward, obs[7][i] = course.sideways, obs[8][i] = course.upward;
    obs[9][i] = (other[SPEED][i] - 290) / 110, obs[10][i] = other[COS_PITCH][i];
    obs[11][i] = (own[SPEED][i] - 290) / 110, obs[12][i] = (own[Z][i] - 6000) / 4000;
    obs[13][i] = own[SIN_PITCH][i], obs[14][i] = own[COS_PITCH][i];
    obs[15][i] = t->own_lock[i] / 8.f, obs[16][i] = t->opponent_lock[i] / 8.f;
}

INLINE void judge(Tile *t, int i, float before) {
    int near = t->seen[DISTANCE][i] <= 1000;
    t->own_lock[i] = (near & (t->seen[ATA][i] <= PI / 6)) * (t->own_lock[i] + 1);
    t->opponent_lock[i] = (near & (PI - t->seen[ASPECT][i] <= PI / 6)) * (t->opponent_lock[i] + 1);
    int won = t->own_lock[i] >= 8, lost = t->opponent_lock[i] >= 8;
    int down = t->own[Z][i] <= 0, other_down = t->opponent[Z][i] <= 0;
    int outcome = 6 * (++t->steps[i] >= 400);
    outcome = down ? 4 : outcome, outcome = other_down ? 3 : outcome;
    outcome = lost ? 2 : outcome, outcome = won ? 1 : outcome;
    t->outcome[i] = outcome = (lost | down) & (won | other_down) ? 5 : outcome;
    float worth = 70.f * (outcome == 1) - 125.f * (lost | down), running = potential(t, i);
    t->total[i] += (won | lost | down | other_down ? worth : running) - before;
}

/* Not inlined, so that each step's observation must really be written. */
static __attribute__((noinline)) int step(Tile *restrict t, const float *restrict rows, int count,
                                          const float *restrict scale) {
    Row deviations[2][6];
    int ended = 0;
    for (int side = 0; side < 2; side++) {
#pragma omp simd
        for (int i = 0; i < TILE; i++) {
            int row = fminf(uniform(&t->generator[i], 0, count), count - 1);
#pragma GCC unroll 6
            for (int k = 0; k < 6; k++)
                deviations[side][k][i] =
                    rows[6 * row + k] + scale[k] * uniform(&t->generator[i], -0.353553f, 0.353553f);
        }
    }
#pragma GCC ivdep
    for (int i = 0; i < TILE; i++) {
        float before = potential(t, i);
        Vector own = expert(t, i), opponent = circle(t, i);
        fly(t->own, i, own, deviations[0]);
        fly(t->opponent, i, opponent, deviations[1]);
        measure(t, i);
        judge(t, i, before);
        observe(t, i);
        ended |= t->outcome[i];
    }
    return ended;
}

static void level(Row *a, int i, uint32_t *generator, float x, float y, float z) {
    a[X][i] = x, a[Y][i] = y, a[Z][i] = z, a[SPEED][i] = uniform(generator, 200, 300);
    set_angle(a, i, HEADING, SIN_HEADING, uniform(generator, -PI, PI));
    set_angle(a, i, PITCH, SIN_PITCH, 0);
}

static void reset(Tile *t, int i) {
    uint32_t *generator = &t->generator[i];
    float height = uniform(generator, 4000, 8000), distance = uniform(generator, 2000, 6000);
    float bearing = uniform(generator, -PI, PI);
    t->height[i] = height + uniform(generator, -1000, 1000);
    level(t->own, i, generator, 0, 0, height);
    level(t->opponent, i, generator, distance * sinf(bearing), distance * cosf(bearing), t->height[i]);
    measure(t, i);
    t->own_lock[i] = t->opponent_lock[i] = t->steps[i] = 0;
}

/* Each array holds `tiles * TILE` fights. */
void rollout(int tiles, int num_steps, const uint32_t *seeds, const float *rows, int count,
             const float *scale, float *totals, int32_t *counts, float *obs) {
#pragma omp parallel for
    for (int tile = 0; tile < tiles; tile++) {
        _Alignas(64) Tile t;
        long first = (long)tile * TILE;
        for (int i = 0; i < TILE; i++)
            t.generator[i] = seeds[first + i], t.total[i] = 0, reset(&t, i);
        for (int n = 0; n < num_steps; n++)
            if (step(&t, rows, count, scale))
                for (int i = 0; i < TILE; i++)
                    if (t.outcome[i]) counts[6 * (first + i) + t.outcome[i] - 1]++, reset(&t, i);
        for (int i = 0; i < TILE; i++) {
            totals[first + i] = t.total[i];
            for (int k = 0; k < 17; k++) obs[17 * (first + i) + k] = t.obs[k][i];
        }
    }
}
